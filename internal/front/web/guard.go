package web

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/transport/address"
)

// guard keeps foreign web pages out. One could send a request from its own origin, or point its own
// host name at this machine and so become the same origin.
func guard(names []string, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if name := address.Machine(r.Host); !isOurs(name, names) {
			fail(w, http.StatusForbidden, fmt.Errorf("this roqd does not answer to the name %.255q: add it to --http-hosts", name))
		} else if err := origins.Check(r); err != nil {
			fail(w, http.StatusForbidden, err)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func isOurs(host string, names []string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	same := func(name string) bool {
		return strings.EqualFold(address.Machine(strings.TrimSpace(name)), strings.TrimSuffix(host, "."))
	}
	return host != "" && (same("localhost") || slices.ContainsFunc(names, same))
}
