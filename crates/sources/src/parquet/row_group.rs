//! Decodes one row group, each column by [`FlatColumn`] if it can and else by the library.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_empty_array, new_null_array};
use arrow::datatypes::DataType as Arrow;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ParquetMetaData;
use firesteel_physical::{BATCH_ROWS, to_runtime};
use firesteel_runtime::Result;

use super::chunks::Chunks;
use super::columns::{Column, Columns};
use super::flat::FlatColumn;
use super::footer::{ParquetFile, malformed, miscounted};
use crate::scan;

/// What the row groups of a split share.
pub struct Reading {
    pub file: Arc<ParquetFile>,
    pub footer: Arc<ParquetMetaData>,
    pub columns: Columns,
    /// Positions in the table, with their types. The row index has none.
    pub wanted: Vec<(usize, Option<Arrow>)>,
    pub is_optimized: bool,
}

impl Reading {
    /// The file's column for each that is wanted.
    fn stored(&self) -> impl Iterator<Item = Option<&Column>> {
        self.wanted.iter().map(|(at, _)| self.columns.found.get(at)?.as_ref())
    }

    /// The bytes of a row group that hold the wanted columns of the selected rows.
    fn ranges(&self, group: usize, selection: Option<&RowSelection>) -> Vec<Range<u64>> {
        let leaves = BTreeSet::from_iter(self.stored().flatten().flat_map(|column| column.leaves.clone()));
        let of_leaf = |leaf: usize| {
            let (start, size) = self.footer.row_group(group).columns().get(leaf)?.byte_range();
            let pages = self.footer.offset_index().and_then(|index| index.get(group)?.get(leaf));
            let Some((selection, pages)) = selection.zip(pages.map(|pages| pages.page_locations())) else {
                return Some(Vec::from_iter(std::iter::once(start..start + size)));
            };
            let dictionary = pages.first().filter(|_| selection.selects_any()).map(|first| start..first.offset as u64);
            Some(dictionary.into_iter().chain(selection.scan_ranges(pages)).collect())
        };
        leaves.into_iter().filter_map(of_leaf).flatten().collect()
    }
}

pub struct RowGroup {
    split: Arc<Reading>,
    /// For each wanted column, its own decoder if it has one, and the rows that are decoded and not yet taken.
    columns: Vec<(Option<FlatColumn>, ArrayRef)>,
    library: Option<ParquetRecordBatchReader>,
    chunks: Chunks,
    /// The file's columns that the library decodes.
    roots: Vec<usize>,
    positions: Box<dyn Iterator<Item = i64> + Send>,
    left: usize,
}

impl RowGroup {
    /// `positions` are those of all its rows in the file.
    pub fn open(
        split: Arc<Reading>,
        at: usize,
        positions: Range<i64>,
        selection: Option<RowSelection>,
    ) -> Result<Self> {
        let (group, rows) = (split.footer.row_group(at), (positions.end - positions.start) as usize);
        // Only the library skips pages, which makes up for its speed if it skips most.
        let selection = selection.filter(|selection| selection.row_count() < rows / 2);
        let flat = split.stored().map(|column| {
            let column = column.filter(|_| split.is_optimized && selection.is_none())?;
            let (chunk, own) = (group.columns().get(column.leaves.start)?, split.columns.arrow.field(column.root));
            FlatColumn::supports(chunk, own.data_type()).then_some((chunk, own.data_type()))
        });
        let flat: Vec<_> = flat.collect();
        let chunks = Chunks::new(split.file.clone(), split.ranges(at, selection.as_ref()))?;
        let column = |flat: &Option<_>| {
            let own = flat.map(|(chunk, own)| FlatColumn::new(chunk, own, &chunks, rows));
            Ok((own.transpose()?, new_empty_array(&Arrow::Null)))
        };
        let columns = flat.iter().map(column).collect::<Result<_>>()?;

        let others = split.stored().zip(&flat).filter(|(_, flat)| flat.is_none());
        let mut roots: Vec<_> = others.filter_map(|(column, _)| Some(column?.root)).collect();
        roots.sort_unstable();
        roots.dedup();
        let left = selection.as_ref().map_or(rows, RowSelection::row_count);
        let library = || -> Result<_, ParquetError> {
            let options = ArrowReaderOptions::new().with_schema(split.columns.arrow.clone());
            let footer = ArrowReaderMetadata::try_new(split.footer.clone(), options)?;
            let mut builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), footer).with_row_groups(vec![at]);
            if let Some(selection) = &selection {
                builder = builder.with_row_selection(selection.clone());
            }
            let mask = ProjectionMask::roots(&split.columns.parquet, roots.iter().copied());
            builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()
        };
        let library = (left > 0 && !roots.is_empty()).then(library).transpose().map_err(malformed)?;
        let skipped =
            selection.into_iter().flat_map(Vec::from).flat_map(|run| std::iter::repeat_n(run.skip, run.row_count));
        let positions = positions.zip(skipped.chain(std::iter::repeat(false)));
        let positions = Box::new(positions.filter_map(|(position, skip)| (!skip).then_some(position)));
        Ok(Self { split, columns, library, chunks, roots, positions, left })
    }

    /// A batch ends where any column's page does.
    pub fn next(&mut self) -> Result<Option<scan::Columns>> {
        let split = self.split.clone();
        let (mut batch, mut rows) = (None, self.left.min(BATCH_ROWS));
        for (at, column) in split.stored().enumerate().filter_map(|(at, column)| Some((at, column?))) {
            let convert = |array| split.columns.convert(column, array).map_err(to_runtime);
            while self.columns[at].1.is_empty() {
                let next = match &mut self.columns[at].0 {
                    Some(flat) => flat.next(self.left, convert)?,
                    None => {
                        batch = batch.map_or_else(|| self.decode(), |batch| Ok(Some(batch)))?;
                        let own = self.roots.partition_point(|&root| root < column.root);
                        batch.as_ref().map(|batch| convert(batch.column(own).clone())).transpose()?
                    }
                };
                let Some(next) = next else { break };
                self.columns[at].1 = next;
            }
            match self.columns[at].1.len() {
                held if held > self.left || (held == 0 && self.left > 0) => return Err(miscounted()),
                held => rows = rows.min(held),
            }
        }
        self.left -= rows;
        let wanted = split.wanted.iter().zip(split.stored()).zip(&mut self.columns);
        let columns = wanted.map(|(((_, data_type), stored), (_, held))| match (stored, data_type) {
            (Some(_), _) => std::mem::replace(held, held.slice(rows, held.len() - rows)).slice(0, rows),
            (None, Some(data_type)) => new_null_array(data_type, rows),
            (None, None) => Arc::new(Int64Array::from_iter_values(Vec::from_iter(self.positions.by_ref().take(rows)))),
        });
        Ok((rows > 0).then(|| (rows, columns.collect())))
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        self.library.as_mut().and_then(Iterator::next).transpose().map_err(|error| self.chunks.error(error))
    }
}
