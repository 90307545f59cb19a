//! The live page's files, which are part of the binary.

use axum::http::header;
use axum::routing::get;
use utoipa_axum::router::OpenApiRouter;

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/page/", $name), $kind, include_str!(concat!("page/", $name)))),+),+]
    };
}

pub(super) fn routes() -> OpenApiRouter {
    let index = (
        "/",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    );
    let files = files! {
        "text/css; charset=utf-8": "base.css", "panels.css", "stories.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "access.js", "api.js", "approvals.js", "changes.js",
            "dom.js", "events.js", "explanation.js", "filters.js", "format.js", "groups.js", "lists.js",
            "main.js", "rankings.js", "status.js", "traffic.js", "view.js";
    };
    let mut router = OpenApiRouter::new();
    for (path, kind, content) in files.into_iter().chain([index]) {
        router = router.route(path, get(([(header::CONTENT_TYPE, kind)], content)));
    }
    router
}
