package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
)

var errNoLogin = auth.Refused("log in with the user and the secret of a credentials file, by HTTP Basic authentication")

// authenticator finds out who has sent a request.
type authenticator struct {
	gate *auth.Gate
	// anyone is the caller of every request in a cluster without security, where gate is nil.
	anyone *auth.Caller
	log    *slog.Logger
}

// login is the caller of a request, with the credentials to connect to the cluster in the caller's name.
type login struct {
	caller      *auth.Caller
	credentials *client.Credentials
}

type loginKey struct{}

// loginOf returns the login of a request that [authenticator.require] has let in.
func loginOf(r *http.Request) login { return r.Context().Value(loginKey{}).(login) }

func (a authenticator) identify(r *http.Request) (login, error) {
	if a.gate == nil {
		return login{caller: a.anyone}, nil
	}
	user, secret, given := r.BasicAuth()
	if !given {
		return login{}, errNoLogin
	}
	caller, err := a.gate.BySecret(user, secret)
	if err != nil {
		// The user's name is not logged, since people may have typed their secret there.
		a.log.Warn("refused an HTTP login", "peer", r.RemoteAddr, "cause", err)
		return login{}, err
	}
	return login{caller, (*client.Credentials)(a.gate.UserCredentials(user, secret))}, nil
}

// require passes a request to next only if its caller has the right need on the whole cluster.
func (a authenticator) require(need auth.Need, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l, err := a.identify(r)
		if errors.Is(err, client.ErrRefused) {
			w.Header().Set("WWW-Authenticate", `Basic realm="RoQ", charset="UTF-8"`)
			fail(w, http.StatusUnauthorized, err)
		} else if err != nil {
			fail(w, http.StatusServiceUnavailable, err)
		} else if err := l.caller.Check(need, auth.WholeCluster); err != nil {
			a.log.Warn("refused an HTTP request", "peer", r.RemoteAddr, "route", r.Pattern, "cause", err)
			fail(w, http.StatusForbidden, err)
		} else {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), loginKey{}, l)))
		}
	})
}

// mayObserve reports whether the sender of a request may observe every queue.
func (a authenticator) mayObserve(r *http.Request) bool {
	l, err := a.identify(r)
	return err == nil && l.caller.May(auth.Observe, auth.WholeCluster)
}
