//! Gradle's repositories: those that the user's init scripts name, and the built-in ones.

use std::path::{Path, PathBuf};

use super::ask::{Question, url_lines};
use super::{Search, files_in, maven, urls_in};

const DEFAULT: Question = Question {
    program: "gradle",
    prepare: |command, empty| {
        let script = "pluginManagement.repositories { println mavenCentral().url; println gradlePluginPortal().url }";
        let _ = std::fs::write(empty.join("settings.gradle"), script);
        command.args(["--offline", "--no-daemon", "--quiet", "help"]);
        command
            .arg("-p")
            .arg(empty)
            .arg("-g")
            .arg(empty.join("home"));
    },
    urls: url_lines,
};

pub(super) fn find(search: &mut Search) {
    let Some(home) = search.named_or("GRADLE_USER_HOME", ".gradle") else {
        return;
    };
    let mut scripts = files_in(&home.join("init.d"));
    scripts.retain(|file| {
        file.extension()
            .is_some_and(|end| end == "gradle" || end == "kts")
    });
    scripts.extend(["init.gradle", "init.gradle.kts"].map(|name| home.join(name)));
    for script in scripts {
        for line in search.read(&script).lines().map(str::trim) {
            if !line.starts_with(['/', '*']) {
                urls_in(line.split(" //").next().unwrap_or(line)).for_each(|url| search.allow(url));
            }
        }
    }
    // A script is a program, so whether it replaces the built-in repositories cannot be told.
    let program = search
        .program("gradle")
        .or_else(|| from_wrapper(search, &home));
    let built_in = program.map(|program| search.ask_at(&program, &DEFAULT));
    let built_in = built_in.filter(|urls| !urls.is_empty());
    let built_in = built_in.unwrap_or_else(|| search.ask(&maven::DEFAULT));
    built_in.iter().for_each(|url| search.allow(url));
}

/// A Gradle that some project's `gradlew` has installed, outside any sandbox.
fn from_wrapper(search: &Search, home: &Path) -> Option<PathBuf> {
    let mut folders = vec![home.join("wrapper/dists")];
    for _ in ["version", "hash", "unpacked"] {
        folders = folders.iter().flat_map(|folder| files_in(folder)).collect();
    }
    let mut programs = folders.iter().rev().map(|folder| folder.join("bin/gradle"));
    programs.find(|program| program.is_file() && !search.is_in_workspace(program))
}
