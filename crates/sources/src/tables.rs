//! What the catalog's tables need of files. A table has one set of options, for both reading and writing.

use firesteel_plan::Options;

pub use crate::partition::{directory as partition_directory, parse as parse_partition};

const FOR_READING: &str = "columnnameofcorruptrecord comment datetimerebasemode enablestableidentifiersforuniontype \
    enforceschema excludeattribute ignorecorruptfiles ignoreextension ignoremissingfiles ignorenamespace \
    ignoresurroundingspaces int96rebasemode maxcharspercolumn mergeschema mode multiline nanvalue negativeinf \
    orc.force.positional.evolution pathglobfilter positiveinf preferdate primitivesasstring recursivefieldmaxdepth \
    recursivefilelookup samplingratio stableidentifierprefixforuniontype wholetext wildcardcolname";
const FOR_WRITING: &str = "arrayelementname codec compression declaration escapequotes ignorenullfields indent \
    maxrecordsperfile orc.column.encoding.direct orc.compress orc.compress.size orc.stripe.row.count orc.stripe.size \
    overwriteschema parquet.compression partitionoverwritemode quoteall recordname recordnamespace roottag \
    validatename mapreduce.fileoutputcommitter.algorithm.version mapreduce.fileoutputcommitter.marksuccessfuljobs";

pub fn reader_options(options: &Options) -> Options {
    filter(options, |key| !is_among(FOR_WRITING, key))
}

/// Of the options that one write adds, only those count that leave the files readable as the table.
pub fn writer_options(table: &Options, write: &Options) -> Options {
    let mut options = filter(table, |key| !is_among(FOR_READING, key));
    options.extend(filter(write, |key| is_among(FOR_WRITING, key)));
    // Overwriting a table always replaces its schema.
    options.remove("overwriteschema");
    options
}

fn is_among(keys: &str, key: &str) -> bool {
    keys.split(' ').any(|known| known == key)
}

fn filter(options: &Options, keep: impl Fn(&str) -> bool) -> Options {
    options.iter().filter(|(key, _)| keep(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}
