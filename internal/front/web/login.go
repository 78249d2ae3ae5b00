package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

var errNoLogin = auth.Refused("log in with the user and the secret of a credentials file, by HTTP Basic authentication")

// door asks who sends a request.
type door struct {
	gate *auth.Gate
	// anyone sends all requests if there is no gate.
	anyone *auth.Caller
	log    *slog.Logger
}

// visitor is a caller, with what it takes to dial the cluster in its name.
type visitor struct {
	caller      *auth.Caller
	credentials *client.Credentials
}

type visitorKey struct{}

// visitorOf takes a request that [door.require] has let in.
func visitorOf(r *http.Request) visitor { return r.Context().Value(visitorKey{}).(visitor) }

func (d door) identify(r *http.Request) (visitor, error) {
	if d.gate == nil {
		return visitor{caller: d.anyone}, nil
	}
	user, secret, given := r.BasicAuth()
	if !given {
		return visitor{}, errNoLogin
	}
	caller, err := d.gate.BySecret(user, secret)
	if err != nil {
		// Not the name, where people may have typed their secret.
		d.log.Warn("refused an HTTP login", "peer", r.RemoteAddr, "cause", err)
		return visitor{}, err
	}
	return visitor{caller, (*client.Credentials)(d.gate.UserCredentials(user, secret))}, nil
}

// require lets in those who meet need for the whole cluster.
func (d door) require(need auth.Need, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v, err := d.identify(r)
		if errors.Is(err, bsonproto.ErrRefused) {
			w.Header().Set("WWW-Authenticate", `Basic realm="RoQ", charset="UTF-8"`)
			fail(w, http.StatusUnauthorized, err)
		} else if err != nil {
			fail(w, http.StatusServiceUnavailable, err)
		} else if err := v.caller.Check(need, auth.WholeCluster); err != nil {
			d.log.Warn("refused an HTTP request", "peer", r.RemoteAddr, "route", r.Pattern, "cause", err)
			fail(w, http.StatusForbidden, err)
		} else {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitorKey{}, v)))
		}
	})
}

// mayObserve reports whether the sender of a request may learn of every queue.
func (d door) mayObserve(r *http.Request) bool {
	v, err := d.identify(r)
	return err == nil && v.caller.May(auth.Observe, auth.WholeCluster)
}
