package web

import (
	"fmt"
	"html"
	"net/http"
	"strings"
)

const refusalPage = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>%[1]s · RoQ</title>
<body style="max-width: 36em; margin: 15vh auto; padding: 0 20px; font: 16px/1.5 system-ui, sans-serif; overflow-wrap: anywhere">
<h1>%[1]s</h1>
<p>RoQ says: %[2]s.</p>
<p>%[3]s</p>
`

// advice is what a refusal's page says beside the cause.
type advice struct{ title, html string }

var (
	adviceToLogIn = advice{"Not logged in", `The user and the secret are in a credentials file, such as <code>admin.creds</code>. <a href="">Log in again</a>.`}
	adviceOnRight = advice{"Not allowed", "Ask an administrator for the right. To log in as another user, close the browser or open a private window."}
	adviceToWait  = advice{"Not ready", `<a href="">Try again</a> in a moment.`}
	adviceOnName  = advice{"Unknown host name", "Until then, use its IP address."}
)

// refuse is like [fail], but gives a page to a person who has opened one.
func refuse(w http.ResponseWriter, r *http.Request, status int, err error, a advice) {
	if strings.HasPrefix(r.URL.Path, "/api/") || !strings.Contains(r.Header.Get("Accept"), "text/html") {
		fail(w, status, err)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, refusalPage, a.title, html.EscapeString(err.Error()), a.html) // A browser that has left needs no answer.
}
