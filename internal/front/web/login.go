package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/transport/address"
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
			refuse(w, r, http.StatusUnauthorized, err, adviceToLogIn)
		} else if err != nil {
			refuse(w, r, http.StatusServiceUnavailable, err, adviceToWait)
		} else if err := l.caller.Check(need, auth.WholeCluster); err != nil {
			a.log.Warn("refused an HTTP request", "peer", r.RemoteAddr, "route", r.Pattern, "cause", err)
			refuse(w, r, http.StatusForbidden, err, adviceOnRight)
		} else {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), loginKey{}, l)))
		}
	})
}

// guard keeps foreign web pages out. One could send a request from its own origin, or point its own
// host name at this machine and so become the same origin.
func guard(names []string, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if name := address.Machine(r.Host); !isOurs(name, names) {
			refuse(w, r, http.StatusForbidden, fmt.Errorf("this roqd does not answer to the name %.255q: add it to --http-hosts", name), adviceOnName)
		} else if err := origins.Check(r); err != nil {
			fail(w, http.StatusForbidden, err)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// ownPage refuses a GET that a foreign page has caused, for a route that is costly. That page could not read
// the reply, so guard lets it in.
func ownPage(handle handler) handler {
	return func(c apiRequest) (any, error) {
		if site := c.request.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
			return nil, auth.Refused("this cannot be a cross-origin request")
		}
		return handle(c)
	}
}

// loginReply tells the dashboard who has logged in, and what they may do.
type loginReply struct {
	User string `json:"user"`
	// Cluster has the rights on all queues, and Queues those on each.
	Cluster   []string            `json:"cluster"`
	Queues    map[string][]string `json:"queues"`
	MayCreate bool                `json:"may_create"`
}

// describeLogin returns nil in a cluster without security.
func describeLogin(caller *auth.Caller, queues []client.Queue) *loginReply {
	if !caller.IsUser() {
		return nil
	}
	rightsOn := func(queue string) []string {
		rights := []string{}
		for _, right := range []auth.Need{auth.Publish, auth.Subscribe, auth.Observe, auth.Admin} {
			if caller.May(right, queue) {
				rights = append(rights, right.String())
			}
		}
		return rights
	}
	reply := &loginReply{
		User: caller.Name(), Cluster: rightsOn(auth.WholeCluster), Queues: map[string][]string{}, MayCreate: len(caller.Rights().Admin) > 0,
	}
	for _, queue := range queues {
		reply.Queues[queue.Name] = rightsOn(queue.Name)
	}
	return reply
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
