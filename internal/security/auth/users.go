package auth

import (
	"context"
	"crypto/subtle"
	"maps"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
)

// roster holds the users of the newest State that a host has seen.
type roster struct {
	mu       sync.RWMutex
	revision int64
	byName   map[string]*account
	byKey    map[string]*account
	// sources says of each way in which users arrive whether it is up to date.
	sources map[string]bool
}

type account struct {
	User
	caller *Caller
	revoke context.CancelFunc
}

// SetUsers takes the users of a State, unless a later one is known, and ends the validity of those
// that have gone. A nil Gate ignores them.
func (g *Gate) SetUsers(revision int64, users []User) {
	if g == nil {
		return
	}
	r := &g.users
	r.mu.Lock()
	defer r.mu.Unlock()
	if revision <= r.revision {
		return
	}
	old := r.byName
	r.revision, r.byName, r.byKey = revision, map[string]*account{}, map[string]*account{}
	for _, u := range users {
		a := old[u.Name]
		if a == nil || a.Added != u.Added {
			a = &account{User: u, caller: &Caller{name: u.Name, rights: u.Rights}}
			a.caller.valid, a.revoke = context.WithCancel(context.Background())
		}
		r.byName[u.Name], r.byKey[u.CurveKey] = a, a
	}
	for name, a := range old {
		if r.byName[name] != a {
			a.revoke()
		}
	}
}

// SetCurrent says whether a source of users hears of changes as they are made. While none does, a
// stranger may be a new user, so it is told to ask again and is not refused. A nil Gate ignores it.
func (g *Gate) SetCurrent(source string, current bool) {
	if g == nil {
		return
	}
	g.users.mu.Lock()
	defer g.users.mu.Unlock()
	if g.users.sources == nil {
		g.users.sources = map[string]bool{}
	}
	g.users.sources[source] = current
}

// Revision returns that of the users in force. It is 0 before the first, and for a nil Gate.
func (g *Gate) Revision() int64 {
	if g == nil {
		return 0
	}
	g.users.mu.RLock()
	defer g.users.mu.RUnlock()
	return g.users.revision
}

// AwaitsUsers reports whether no user can be let in yet. A nil Gate awaits none.
func (g *Gate) AwaitsUsers() bool {
	if g == nil {
		return false
	}
	g.users.mu.RLock()
	defer g.users.mu.RUnlock()
	return len(g.users.byName) == 0
}

// BySecret returns the user with this name and secret. Its error is a [*bsonproto.Failure]: a
// refusal, or [bsonproto.ReasonUnavailable] while the users are not known or may be out of date.
func (g *Gate) BySecret(name, secret string) (*Caller, error) {
	hash := HashSecret(secret)
	g.users.mu.RLock()
	defer g.users.mu.RUnlock()
	if a := g.users.byName[name]; a != nil && subtle.ConstantTimeCompare([]byte(a.SecretHash), []byte(hash)) == 1 {
		return a.caller, nil
	}
	return nil, g.users.unknown("wrong user or secret")
}

// ByKey returns the user with this CURVE public key, and fails like [Gate.BySecret].
func (g *Gate) ByKey(key Key) (*Caller, error) {
	g.users.mu.RLock()
	defer g.users.mu.RUnlock()
	if a := g.users.byKey[key.Z85()]; a != nil {
		return a.caller, nil
	}
	return nil, g.users.unknown("no user has this CURVE key")
}

func (r *roster) unknown(why string) error {
	if len(r.byName) == 0 { // a secured cluster always has an admin
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "this host has not heard of the cluster's users yet")
	}
	if len(r.sources) > 0 && !slices.Contains(slices.Collect(maps.Values(r.sources)), true) {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "%s, as far as this host knows: it is out of touch with the GCMs", why)
	}
	return Refused("%s", why)
}
