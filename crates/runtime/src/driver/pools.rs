//! Scheduling pools, as `spark.scheduler.mode` and the allocation file describe them.

use firesteel_scheduler::Pool;
use foldhash::HashMap;

use crate::protocol::Properties;
use crate::{Error, Result, SparkConf, storage};

#[derive(Default)]
pub(super) struct Pools {
    is_fair: bool,
    configured: HashMap<String, Pool>,
    /// The scheduler's number for each pool that has had a job.
    numbers: HashMap<String, usize>,
}

fn is_fair(setting: &str, mode: &str) -> Result<bool> {
    match mode.trim().to_ascii_uppercase().as_str() {
        "FAIR" => Ok(true),
        "FIFO" => Ok(false),
        _ => Err(Error::Invalid(format!("{setting} is \"{mode}\", but it must be FIFO or FAIR."))),
    }
}

impl Pools {
    pub fn new(conf: &SparkConf) -> Result<Self> {
        let is_fair = is_fair("spark.scheduler.mode", conf.get("spark.scheduler.mode").unwrap_or("FIFO"))?;
        let file = conf.get("spark.scheduler.allocation.file").filter(|_| is_fair);
        Ok(Self { is_fair, configured: file.map(read_allocations).transpose()?.unwrap_or_default(), ..Self::default() })
    }

    /// The number of a job's pool, and the pool's settings if it is new.
    pub fn find(&mut self, properties: &Properties) -> (usize, Option<Pool>) {
        let name = properties.get("spark.scheduler.pool").filter(|_| self.is_fair).map_or("default", String::as_str);
        if let Some(&number) = self.numbers.get(name) {
            return (number, None);
        }
        let number = self.numbers.len();
        self.numbers.insert(name.into(), number);
        (number, Some(self.configured.get(name).copied().unwrap_or_default()))
    }
}

fn read_allocations(path: &str) -> Result<HashMap<String, Pool>> {
    let invalid =
        |what: &dyn std::fmt::Display| Error::Invalid(format!("The allocation file {path} is invalid: {what}."));
    let bytes = storage::read(path)?;
    let text = str::from_utf8(&bytes).map_err(|error| invalid(&error))?;
    let document = roxmltree::Document::parse(text).map_err(|error| invalid(&error))?;
    let pools = document.descendants().filter(|node| node.has_tag_name("pool")).map(|node| {
        let (name, mut pool) = (node.attribute("name").ok_or_else(|| invalid(&"a pool has no name"))?, Pool::default());
        for setting in node.children().filter(|child| child.is_element()) {
            let (tag, value) = (setting.tag_name().name(), setting.text().unwrap_or_default().trim());
            let number = || value.parse().map_err(|_| invalid(&format!("{tag} of pool {name} is not a whole number")));
            match tag {
                "weight" => pool.weight = number()?,
                "minShare" => pool.min_share = number()?,
                "schedulingMode" => pool.is_fair = is_fair(tag, value)?,
                _ => return Err(invalid(&format!("{tag} is not schedulingMode, weight or minShare"))),
            }
        }
        Ok((name.to_owned(), pool))
    });
    pools.collect()
}
