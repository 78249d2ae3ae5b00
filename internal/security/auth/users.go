package auth

import (
	"context"
	"crypto/subtle"
	"maps"
	"slices"
	"sync"

	"github.com/roq-go/roq/bsonproto"
)

// userTable holds the users of the newest cluster state that a host has seen.
type userTable struct {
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

// SetUsers replaces the users, unless a later revision is known, and cancels [Caller.Valid] of those
// that were removed. A nil Gate ignores them.
func (g *Gate) SetUsers(revision int64, users []User) {
	if g == nil {
		return
	}
	t := &g.users
	t.mu.Lock()
	defer t.mu.Unlock()
	if revision <= t.revision {
		return
	}
	old := t.byName
	t.revision, t.byName, t.byKey = revision, map[string]*account{}, map[string]*account{}
	for _, u := range users {
		a := old[u.Name]
		if a == nil || a.Added != u.Added {
			a = &account{User: u, caller: &Caller{name: u.Name, rights: u.Rights}}
			a.caller.valid, a.revoke = context.WithCancel(context.Background())
		}
		t.byName[u.Name], t.byKey[u.CurveKey] = a, a
	}
	for name, a := range old {
		if t.byName[name] != a {
			a.revoke()
		}
	}
}

// SetCurrent says whether a source of users learns of changes as they are made. While none does, an
// unknown peer may be a new user, so it is told to ask again and is not refused. A nil Gate ignores it.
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

// Revision returns the revision of the users in force. It is 0 before the first, and for a nil Gate.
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

// unknown returns the error for a login that matches no user.
func (t *userTable) unknown(why string) error {
	if len(t.byName) == 0 { // A secured cluster always has an admin.
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "this host has not heard of the cluster's users yet")
	}
	if len(t.sources) > 0 && !slices.Contains(slices.Collect(maps.Values(t.sources)), true) {
		return bsonproto.Failf(bsonproto.ReasonUnavailable, "%s, as far as this host knows: it is out of touch with the GCMs", why)
	}
	return Refused("%s", why)
}
