package web

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/roq-go/roq/internal/front/web/dashboard"
	"github.com/roq-go/roq/internal/security/auth"
)

// routes returns all that the port serves, by pattern, each behind the right that it needs.
func routes(config Config, api *api) map[string]http.Handler {
	logins := authenticator{gate: config.Gate, anyone: auth.Anyone(), log: config.Log}
	// The guard comes first: a browser adds a known login to a foreign page's requests too.
	guarded := func(need auth.Need, next http.Handler) http.Handler {
		return guard(config.Names, logins.require(need, next))
	}
	all := map[string]http.Handler{
		"GET /healthz": probe(logins, func() error { return nil }),
		"GET /readyz":  probe(logins, config.Ready),
		"GET /metrics": logins.require(auth.Observe, promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8})),
		"/":            guarded(auth.Observe, dashboard.Handler()),
	}
	for pattern, handle := range api.handlers() {
		all[pattern] = guarded(auth.Login, api.serve(handle)) // The cluster checks the rights.
	}
	if config.Pprof {
		all["/debug/pprof/"] = guarded(auth.Admin, http.HandlerFunc(pprof.Index))
		all["/debug/pprof/profile"] = guarded(auth.Admin, http.HandlerFunc(pprof.Profile))
		all["/debug/pprof/trace"] = guarded(auth.Admin, http.HandlerFunc(pprof.Trace))
	}
	return all
}

// probe answers everyone. Only an observer is told the reason for a failure, since it may name a queue.
func probe(logins authenticator, check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := check(); {
		case err == nil:
			_, _ = fmt.Fprintln(w, "ok") // A prober that has left needs no answer.
		case logins.mayObserve(r):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, "not ready; for the reason, read the log, or ask as a user who may observe *", http.StatusServiceUnavailable)
		}
	}
}
