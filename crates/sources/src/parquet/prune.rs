//! Skips the row groups and pages whose statistics rule out a filter, and estimates a table from some footers.

use arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::parquet::basic::{SortOrder, Type as Physical};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::columns::{Column, Columns};
use crate::pruner::{Bounds, Pruner};

/// A stored column that is flat, and whose bounds are in the order of the table's values.
struct Bounded<'a> {
    columns: &'a Columns,
    column: &'a Column,
    converter: StatisticsConverter<'a>,
}

impl<'a> Bounded<'a> {
    fn new(columns: &'a Columns, position: usize, footer: &'a ParquetMetaData) -> Option<Self> {
        let column = columns.found.get(&position)?.as_ref()?;
        let (field, parquet) = (columns.arrow.field(column.root), footer.file_metadata().schema_descr());
        let leaf = parquet.columns().get(column.leaves.start)?;
        // Old writers compared bytes and unsigned numbers as if they had signs.
        let is_compared_as_number =
            leaf.sort_order() == SortOrder::SIGNED && matches!(leaf.physical_type(), Physical::INT32 | Physical::INT64);
        let is_old = |group: &RowGroupMetaData| {
            let statistics = group.column(column.leaves.start).statistics();
            statistics.is_some_and(|own| own.is_min_max_deprecated() && own.min_bytes_opt().is_some())
        };
        let is_ordered = leaf.physical_type() != Physical::INT96
            && (is_compared_as_number || !footer.row_groups().iter().any(is_old))
            && (columns.is_corrected() || !field.data_type().is_temporal());
        let converter = StatisticsConverter::from_column_index(column.leaves.start, field, parquet).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        (is_ordered && !field.data_type().is_nested()).then_some(Self { columns, column, converter })
    }

    fn bounds(&self, min: ArrayRef, max: ArrayRef, nulls: UInt64Array, rows: &[usize]) -> Option<Bounds> {
        let (min, max) = (self.columns.convert(self.column, min).ok()?, self.columns.convert(self.column, max).ok()?);
        let has_null = BooleanArray::from_unary(&nulls, |count| count > 0);
        let has_value = nulls.iter().zip(rows).map(|(nulls, &rows)| Some(nulls? != rows as u64)).collect();
        Some(Bounds { min, max, has_null, has_value })
    }

    fn of_groups(&self, groups: &'a [RowGroupMetaData]) -> Option<Bounds> {
        let (min, max) = (self.converter.row_group_mins(groups).ok()?, self.converter.row_group_maxes(groups).ok()?);
        let rows: Vec<_> = groups.iter().map(|group| group.num_rows() as usize).collect();
        self.bounds(min, max, self.converter.row_group_null_counts(groups).ok()?, &rows)
    }

    /// The rows in each page of all the row groups, and the pages' bounds.
    fn of_pages(&self, footer: &'a ParquetMetaData) -> Option<(Vec<usize>, Bounds)> {
        let (bounds, places, groups) =
            (footer.column_index()?, footer.offset_index()?, Vec::from_iter(0..footer.num_row_groups()));
        let mut rows = Vec::new();
        for (group, places) in footer.row_groups().iter().zip(places) {
            let pages = places.get(self.column.leaves.start)?.page_locations();
            let starts: Vec<_> = pages.iter().map(|page| page.first_row_index).chain([group.num_rows()]).collect();
            (starts[0] == 0 && starts.is_sorted()).then_some(())?;
            rows.extend(starts.windows(2).map(|pair| (pair[1] - pair[0]) as usize));
        }
        let min = self.converter.data_page_mins(bounds, places, &groups).ok()?;
        let max = self.converter.data_page_maxes(bounds, places, &groups).ok()?;
        let bounds =
            self.bounds(min, max, self.converter.data_page_null_counts(bounds, places, &groups).ok()?, &rows)?;
        Some((rows, bounds))
    }
}

/// Whether each row group may hold a row that passes.
pub fn row_groups(filter: &Pruner, columns: &Columns, footer: &ParquetMetaData) -> Vec<bool> {
    let bounds = |position| Bounded::new(columns, position, footer)?.of_groups(footer.row_groups());
    filter.may_match(footer.num_row_groups(), &bounds)
}

/// The rows of the pages that may pass, if any can be skipped. Each column has pages of its own.
pub fn pages(filter: &Pruner, columns: &Columns, footer: &ParquetMetaData) -> Option<RowSelection> {
    let selection = |position| {
        let (rows, bounds) = Bounded::new(columns, position, footer)?.of_pages(footer)?;
        let passed = filter.may_match(rows.len(), &|column| (column == position).then(|| bounds.clone()));
        let runs = rows.iter().zip(&passed).map(|(&row_count, passes)| RowSelector { row_count, skip: !passes });
        passed.contains(&false).then(|| runs.collect::<RowSelection>())
    };
    filter.columns().into_iter().filter_map(selection).reduce(|a, b| a.intersection(&b))
}

/// One file's rows, and the ranges of its numbers and times.
pub fn statistics(columns: &Columns, width: usize, footer: &ParquetMetaData) -> Statistics {
    let range = |position| {
        let bounded = Bounded::new(columns, position, footer).filter(|own| own.column.to.is_primitive())?;
        let Bounds { min, max, .. } = bounded.of_groups(footer.row_groups())?;
        let values = |array: ArrayRef| {
            let known = (0..array.len()).filter(|&at| array.is_valid(at));
            known.filter_map(|at| ScalarValue::try_from_array(&array, at).ok()).collect::<Vec<_>>().into_iter()
        };
        let min = values(min).reduce(|a, b| if b < a { b } else { a })?;
        let max = values(max).reduce(|a, b| if b > a { b } else { a })?;
        Some(
            ColumnStatistics::new_unknown()
                .with_min_value(Precision::Inexact(min))
                .with_max_value(Precision::Inexact(max)),
        )
    };
    let rows = footer.row_groups().iter().fold(0usize, |rows, group| rows.saturating_add(group.num_rows() as usize));
    let column_statistics = (0..width).map(|position| range(position).unwrap_or_default()).collect();
    Statistics { num_rows: Precision::Inexact(rows), total_byte_size: Precision::Absent, column_statistics }
}
