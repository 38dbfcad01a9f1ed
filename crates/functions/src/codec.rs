//! Bound functions as bytes, for plans that travel to executors. DataFusion's own functions travel by name.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::call::Call;
use crate::lambda::HigherOrder;
use crate::partition::{Sequence, Source};

#[derive(Serialize, Deserialize)]
enum Scalar {
    Call(Call),
    Sequence(Source),
}

pub fn encode_udf(udf: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
    let call = udf.inner().downcast_ref().cloned().map(Scalar::Call);
    let sequence = udf.inner().downcast_ref::<Sequence>().map(|sequence| Scalar::Sequence(sequence.source));
    encode(call.or(sequence).as_ref(), out)
}

pub fn encode_udaf(udaf: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
    encode(udaf.inner().downcast_ref::<Aggregate>(), out)
}

pub fn decode_udf(name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
    Ok(Arc::new(match decode(name, bytes)? {
        Scalar::Call(call) => call.into(),
        Scalar::Sequence(source) => Sequence::from(source).into(),
    }))
}

pub fn decode_udaf(name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
    Ok(Arc::new(decode::<Aggregate>(name, bytes)?.into()))
}

pub fn encode_higher_order(function: &HigherOrderUDF, out: &mut Vec<u8>) -> Result<()> {
    encode((function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<HigherOrder>(), out)
}

pub fn decode_higher_order(name: &str, bytes: &[u8]) -> Result<Arc<HigherOrderUDF>> {
    Ok(Arc::new(HigherOrderUDF::new_from_impl(decode::<HigherOrder>(name, bytes)?)))
}

fn encode(ours: Option<&impl Serialize>, out: &mut Vec<u8>) -> Result<()> {
    let bytes = ours.map(postcard::to_stdvec).transpose();
    out.extend(bytes.map_err(|error| DataFusionError::External(error.into()))?.unwrap_or_default());
    Ok(())
}

fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| DataFusionError::Internal(format!("cannot decode `{name}`: {error}")))
}
