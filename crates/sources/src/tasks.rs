//! Shares pieces of files out among tasks, evenly and in order.

use firesteel_runtime::storage::{Compression, FileStatus, Split};

use crate::Context;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizing {
    max_bytes: u64,
    /// What opening a file is worth, in bytes read. It is also the least work that gets a task of its own.
    open_cost: u64,
    parallelism: u64,
    max_tasks: u64,
}

/// A byte range of the file at some position in a list.
#[derive(Clone, Copy, Debug)]
struct Piece {
    file: usize,
    start: u64,
    end: u64,
}

impl Sizing {
    pub fn new(context: &Context) -> Self {
        let size = |key| context.conf.size(key).unwrap_or(0).max(0) as u64;
        let count = |key| context.conf.count(key).map(|count| count as u64);
        Self {
            max_bytes: size("spark.sql.files.maxPartitionBytes").max(1),
            open_cost: size("spark.sql.files.openCostInBytes"),
            parallelism: count("spark.sql.files.minPartitionNum")
                .unwrap_or(context.driver.default_parallelism().max(1) as u64),
            max_tasks: count("spark.sql.files.maxPartitionNum").unwrap_or(u64::MAX),
        }
    }

    /// Cuts the chosen files at any byte, unless their codec forbids it or they are not `splittable`.
    pub fn cut(self, files: &[FileStatus], chosen: &[usize], splittable: bool) -> Vec<Vec<(usize, Split)>> {
        let total: u64 = chosen.iter().map(|&file| files[file].size + self.open_cost).sum();
        let size = total.div_ceil(self.task_count(total)).max(1);
        let mut pieces = Vec::new();
        for &file in chosen.iter().filter(|&&file| files[file].size > 0) {
            let FileStatus { path, size: length, .. } = &files[file];
            let whole = !splittable || !Compression::is_splittable(path);
            let step = if whole { *length } else { length.div_ceil(length.div_ceil(size)) };
            let starts = (0..*length).step_by(step as usize);
            pieces.extend(starts.map(|start| Piece { file, start, end: (start + step).min(*length) }));
        }
        let split = |Piece { file, start, end }| (file, Split::of(&files[file], start, end));
        self.pack(&pieces).into_iter().map(|task| task.into_iter().map(split).collect()).collect()
    }

    /// Groups consecutive pieces into at least one task, and joins those of one file within a task.
    fn pack(self, pieces: &[Piece]) -> Vec<Vec<Piece>> {
        let files = || pieces.chunk_by(|a, b| a.file == b.file);
        let weigh = |piece: &Piece, siblings: usize| piece.end - piece.start + self.open_cost / siblings as u64;
        let weighted = || files().flat_map(|file| file.iter().map(|piece| (piece, weigh(piece, file.len()))));
        let total: u64 = weighted().map(|(_, weight)| weight).sum();
        let count = self.task_count(total);
        let (mut tasks, mut before, mut last) = (Vec::<Vec<Piece>>::new(), 0, None);
        for (&piece, weight) in weighted() {
            // A piece goes to the task in whose share its middle lies.
            let task = u128::from(before + weight / 2) * u128::from(count) / u128::from(total.max(1));
            before += weight;
            match tasks.last_mut().filter(|_| last == Some(task)) {
                Some(task) => match task.last_mut().filter(|previous| previous.file == piece.file) {
                    Some(previous) => previous.end = piece.end,
                    None => task.push(piece),
                },
                None => tasks.push(vec![piece]),
            }
            last = Some(task);
        }
        tasks.resize(tasks.len().max(1), Vec::new());
        tasks
    }

    /// As many tasks as Spark would make, rounded up to whole waves so that no core idles during the last one.
    fn task_count(self, total: u64) -> u64 {
        let size = total.div_ceil(self.parallelism).max(self.open_cost).clamp(1, self.max_bytes);
        let count = total.div_ceil(size).max(1);
        self.max_tasks.min(if count > self.parallelism { count.next_multiple_of(self.parallelism) } else { count })
    }
}
