//! `spark.conf`

use firesteel_plan::{ErrorClass, Result, SparkError, SqlConf};
use firesteel_sql::{Session, check_changeable};

use crate::convert::required;
use crate::proto::config_request::operation::OpType;
use crate::proto::{ConfigRequest, KeyValue};

pub fn apply(session: &Session, request: &ConfigRequest) -> Result<Vec<KeyValue>> {
    let conf = session.conf();
    let pair = |key: &str, value: Option<&str>| KeyValue { key: key.to_owned(), value: value.map(str::to_owned) };
    let missing = |key| SparkError::new(ErrorClass::NoSuchElement, "SQL_CONF_NOT_FOUND", format!("{key} is not set."));
    Ok(match required(&required(&request.operation)?.op_type)? {
        OpType::Get(get) => {
            let value = |key| conf.get(key).ok_or_else(|| missing(key));
            get.keys.iter().map(|key| Ok(pair(key, Some(value(key)?)))).collect::<Result<_>>()?
        }
        OpType::GetOption(get) => get.keys.iter().map(|key| pair(key, conf.get(key))).collect(),
        OpType::GetWithDefault(get) => {
            get.pairs.iter().map(|KeyValue { key, value }| pair(key, conf.explicit(key).or(value.as_deref()))).collect()
        }
        OpType::GetAll(get) => {
            conf.entries().filter_map(|(key, value)| Some(pair(key.strip_prefix(get.prefix())?, Some(value)))).collect()
        }
        OpType::IsModifiable(ask) => {
            let is_modifiable = |key| SqlConf::is_modifiable(key) && check_changeable(key).is_ok();
            ask.keys.iter().map(|key| pair(key, Some(&is_modifiable(key).to_string()))).collect()
        }
        // Even a silent request fails on a bad value, since going on without the setting could change answers.
        OpType::Set(set) => {
            let set_pair = |conf: &mut SqlConf, KeyValue { key, value }: &KeyValue| match value {
                _ if set.silent() && check_changeable(key).is_err() => Ok(()),
                Some(value) => check_changeable(key).and_then(|()| conf.set(key, value)),
                None => Err(SparkError::illegal_argument("", format!("{key} cannot be None. Use unset to remove it."))),
            };
            session.update_conf(|conf| set.pairs.iter().try_for_each(|pair| set_pair(conf, pair)))?;
            Vec::new()
        }
        OpType::Unset(unset) => session.update_conf(|conf| {
            unset.keys.iter().try_for_each(|key| check_changeable(key))?;
            unset.keys.iter().for_each(|key| conf.unset(key));
            Ok(Vec::new())
        })?,
    })
}
