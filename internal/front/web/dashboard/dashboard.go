// Package dashboard is the web page that shows and administers a cluster.
// It is plain files, embedded in the binary, that call the JSON API under /api.
package dashboard

import (
	"embed"
	"net/http"
	"path"
)

//go:embed static
var files embed.FS

// Serve serves the page at / and its scripts and styles beside it.
func Serve(w http.ResponseWriter, r *http.Request) {
	// Embedded files have no date, so a cached script would outlive an upgrade.
	w.Header().Set("Cache-Control", "no-cache")
	http.ServeFileFS(w, r, files, path.Join("static", path.Clean("/"+r.URL.Path)))
}
