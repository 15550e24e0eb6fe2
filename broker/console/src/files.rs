//! The console's files, which are part of the binary. They are served as they were written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/console/", $name), include_str!(concat!("../web/", $name)))),*]
    };
}

pub fn routes() -> Router {
    let page = ("/", include_str!("../web/index.html"));
    let files = files![
        "api.js",
        "audit.js",
        "chart.js",
        "deleted.js",
        "dom.js",
        "format.js",
        "groups.js",
        "icon.svg",
        "indent.js",
        "main.js",
        "map.js",
        "mirrors.js",
        "moment.js",
        "overview.js",
        "queues.js",
        "record.js",
        "records.js",
        "route.js",
        "search.js",
        "settings.js",
        "style.css",
        "timeline.js",
        "topics.js",
        "why.js",
    ];
    files.into_iter().chain([page]).fold(Router::new(), |router, (path, contents)| {
        let kind = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], contents)))
    })
}
