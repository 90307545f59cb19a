//! The files that are open for writing. Their writes are not seen, so what the run made of one is
//! noted when the kernel announces its last close.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};

use crate::keeper::{Done, Keeper};
use crate::stat::{Identity, Stat};

/// Each takes a descriptor. Beyond this, the one that was opened first counts as closed.
const MAX_OPEN: usize = 512;

/// The opens only keep the kernel from merging one close with the next.
const WATCHED: WatchFlags = WatchFlags::CLOSE_WRITE.union(WatchFlags::OPEN);

struct Open {
    /// Neither for reading nor for writing, so that the file can be run and its close is the last.
    place: OwnedFd,
    id: Identity,
    watch: Option<i32>,
    /// Less than none if someone else has written it too.
    writers: i32,
    /// The file as it was, and the change that is taken back if it is still so when it is closed.
    opening: Option<(Stat, Done)>,
}

#[derive(Default)]
pub(crate) struct OpenFiles {
    /// Without it, a file counts as open until the run ends.
    events: Option<OwnedFd>,
    files: BTreeMap<u64, Open>,
    by_id: HashMap<Identity, u64>,
    by_watch: HashMap<i32, u64>,
    opened: u64,
}

fn link_to(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

fn read(file: &impl AsFd) -> rustix::io::Result<File> {
    rustix::fs::open(
        link_to(file),
        OFlags::RDONLY | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .map(Into::into)
}

impl OpenFiles {
    pub(crate) fn events(&self) -> Option<BorrowedFd<'_>> {
        self.events.as_ref().map(AsFd::as_fd)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn follow(
        &mut self,
        keeper: &mut Keeper,
        file: BorrowedFd,
        opening: Option<(Stat, Done)>,
    ) {
        let Ok(stat) = Stat::of(file) else { return };
        // It was only created, or emptied.
        if rustix::fs::fcntl_getfl(file)
            .is_ok_and(|flags| !flags.intersects(OFlags::WRONLY | OFlags::RDWR))
        {
            if !self.by_id.contains_key(&stat.id) {
                keeper.opened(&stat);
                keeper.closed(&stat, None, || read(&file));
            }
            return;
        }
        self.watch(keeper, (file, &stat), opening);
    }

    /// Counts one more writer of `file`.
    pub(crate) fn watch(
        &mut self,
        keeper: &mut Keeper,
        (file, stat): (BorrowedFd, &Stat),
        opening: Option<(Stat, Done)>,
    ) {
        if let Some(open) = (self.by_id.get(&stat.id)).and_then(|at| self.files.get_mut(at)) {
            open.writers += 1;
            return;
        }
        if let Some((&oldest, _)) = self
            .files
            .first_key_value()
            .filter(|_| self.files.len() >= MAX_OPEN)
        {
            self.close(keeper, oldest);
        }
        let link = link_to(&file);
        let Ok(place) = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        else {
            return;
        };
        if self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let watch = (self.events.as_ref())
            .and_then(|events| inotify::add_watch(events, &link, WATCHED).ok());
        self.opened += 1;
        self.by_id.insert(stat.id, self.opened);
        self.by_watch
            .extend(watch.map(|watch| (watch, self.opened)));
        let open = Open {
            place,
            id: stat.id,
            watch,
            writers: 1,
            opening,
        };
        self.files.insert(self.opened, open);
        keeper.opened(stat);
    }

    pub(crate) fn catch_up(&mut self, keeper: &mut Keeper) {
        let Some(events) = &self.events else { return };
        let (mut buffer, mut closed) = ([MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let at = self
                .by_watch
                .get(&event.wd())
                .filter(|_| event.events().contains(ReadFlags::CLOSE_WRITE));
            if let Some((at, open)) = at.and_then(|at| Some((*at, self.files.get_mut(at)?))) {
                open.writers -= 1;
                closed.extend((open.writers == 0).then_some(at));
            }
        }
        closed.into_iter().for_each(|at| self.close(keeper, at));
    }

    pub(crate) fn close_all(&mut self, keeper: &mut Keeper) {
        while let Some((&at, _)) = self.files.first_key_value() {
            self.close(keeper, at);
        }
    }

    fn close(&mut self, keeper: &mut Keeper, at: u64) {
        let Some(open) = self.files.remove(&at) else {
            return;
        };
        self.by_id.remove(&open.id);
        if let Some((events, watch)) = self.events.as_ref().zip(open.watch) {
            self.by_watch.remove(&watch);
            let _ = inotify::remove_watch(events, watch);
        }
        match Stat::of(&open.place) {
            Ok(stat) if open.writers < 0 => keeper.overtaken(&stat),
            Ok(stat) => keeper.closed(&stat, open.opening, || read(&open.place)),
            Err(_) => {}
        }
    }
}
