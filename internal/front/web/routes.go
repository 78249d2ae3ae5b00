package web

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/roq-go/roq/internal/front/web/dashboard"
	"github.com/roq-go/roq/internal/security/auth"
)

// routes returns all that the port serves, by pattern, each behind its rule.
func routes(config Config, api *api) map[string]http.Handler {
	door := door{gate: config.Gate, anyone: auth.Anyone(), log: config.Log}
	// The guard comes first: a browser adds a known login to a foreign page's requests too.
	guarded := func(need auth.Need, next http.Handler) http.Handler {
		return guard(config.Names, door.require(need, next))
	}
	all := map[string]http.Handler{
		"GET /healthz": probe(door, func() error { return nil }),
		"GET /readyz":  probe(door, config.Ready),
		"GET /metrics": door.require(auth.Observe, promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8})),
		"/":            guarded(auth.Observe, dashboard.Handler()),
	}
	for pattern, handle := range api.handlers() {
		all[pattern] = guarded(auth.Login, api.serve(handle)) // the cluster checks the rest
	}
	if config.Pprof {
		all["/debug/pprof/"] = guarded(auth.Admin, http.HandlerFunc(pprof.Index))
		all["/debug/pprof/profile"] = guarded(auth.Admin, http.HandlerFunc(pprof.Profile))
		all["/debug/pprof/trace"] = guarded(auth.Admin, http.HandlerFunc(pprof.Trace))
	}
	return all
}

// probe answers everyone, but keeps the reason, which may name a queue, from strangers.
func probe(door door, check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := check(); {
		case err == nil:
			_, _ = fmt.Fprintln(w, "ok") // a prober that has left needs no answer
		case door.mayObserve(r):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, "not ready; for the reason, read the log, or ask as a user who may observe *", http.StatusServiceUnavailable)
		}
	}
}
