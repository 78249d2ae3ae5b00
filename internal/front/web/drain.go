package web

import (
	"io"
	"net/http"
	"time"
)

// drainBody discards the rest of a body that was refused before it was read. Many clients read the reply only once they have
// sent all, and an early close would give them a broken pipe in its place.
func drainBody(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		if r.ContentLength == 0 || w.Header().Get("Content-Length") == "" { // Only with a length is a reply whole before this returns.
			return
		}
		response := http.NewResponseController(w)
		if response.Flush() == nil && response.SetReadDeadline(time.Now().Add(transferTime(0))) == nil {
			_, _ = io.Copy(io.Discard, r.Body) // However it ends, the reply is sent.
		}
	}
}
