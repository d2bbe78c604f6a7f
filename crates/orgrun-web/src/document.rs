//! The HTML documents of the live page and the report, their static assets and their
//! Content-Security-Policies.

use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Html, html};
use orgrun::Digest;

/// The `Content-Security-Policy` header with which every [`Asset`] must be served.
pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'";
const REPORT_BASE_POLICY: &str = "default-src 'none'; base-uri 'none'; form-action 'none'";

const STYLESHEET: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/page.css"),
    include_str!("../assets/panel.css"),
    include_str!("../assets/charts.css"),
);
const REPORT_SCRIPT: &str = include_str!("../assets/report.js");
const JAVASCRIPT_CONTENT_TYPE: &str = "text/javascript; charset=utf-8";

static INDEX_DOCUMENT: LazyLock<String> = LazyLock::new(render_index_document);

/// A static file of the live page. It contains no data of any run, so it needs no authentication.
#[derive(Clone, Copy, Debug)]
pub struct Asset {
    /// The path by which the page refers to the file, relative to the page's URL. It is empty for
    /// the page itself.
    pub path: &'static str,
    /// The value of the `Content-Type` header.
    pub content_type: &'static str,
    /// The file's content.
    pub body: &'static str,
}

/// Returns the live page's document, stylesheet, scripts and icon.
pub fn list_assets() -> impl Iterator<Item = Asset> {
    let assets = [
        ("", "text/html; charset=utf-8", INDEX_DOCUMENT.as_str()),
        ("ui/page.css", "text/css; charset=utf-8", STYLESHEET),
        ("ui/live.js", JAVASCRIPT_CONTENT_TYPE, include_str!("../assets/live.js")),
        ("ui/host.js", JAVASCRIPT_CONTENT_TYPE, include_str!("../assets/host.js")),
        ("ui/patch.js", JAVASCRIPT_CONTENT_TYPE, include_str!("../assets/patch.js")),
        ("ui/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
    ];
    assets.into_iter().map(|(path, content_type, body)| Asset { path, content_type, body })
}

/// Renders the live page with an empty `#view` element, which the script fills.
fn render_index_document() -> String {
    let head = html! {
        link rel="icon" href="ui/icon.svg";
        link rel="stylesheet" href="ui/page.css";
        script type="module" src="ui/live.js" {}
    };
    let body = html! {
        div id="view" { noscript { p.empty { "This page needs JavaScript." } } }
        div.notices {
            p id="connection" role="status" {}
            p id="outcome" role="alert" {}
        }
    };
    render_document("orgrun", head, body)
}

/// Renders the report's document. A file has no HTTP headers, so a `meta` element sets the policy,
/// which allows the inline style and script by their hashes.
pub(crate) fn render_report_document(title: &str, body: Html) -> String {
    // Browsers normalize line endings to LF before they hash an inline element.
    let [style, script] = [STYLESHEET, REPORT_SCRIPT].map(|text| text.replace('\r', ""));
    let [style_source, script_source] = [style.as_str(), script.as_str()]
        .map(|text| format!("'sha256-{}'", STANDARD.encode(Digest::compute(text).0)));
    let policy =
        format!("{REPORT_BASE_POLICY}; style-src {style_source}; script-src {script_source}");
    let head = html! {
        meta http-equiv="Content-Security-Policy" content=(policy);
        style { (Html::from_already_escaped(style)) }
        script type="module" { (Html::from_already_escaped(script)) }
    };
    render_document(title, head, body)
}

fn render_document(title: &str, head: Html, body: Html) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                (head)
            }
            body { (body) }
        }
    };
    document.into_string()
}
