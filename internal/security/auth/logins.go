package auth

import (
	"context"
	"time"
)

// This file keeps a gate's logins in step with the cluster's users.

// credential is what a peer shows: a user's name and secret, or a CURVE key alone.
type credential struct{ user, secretHash, curveKey string }

func secretOf(user, hash string) credential { return credential{user: user, secretHash: hash} }

// credentialsOf returns a user's secret and key, but not one that is empty.
func credentialsOf(user, secretHash, curveKey string) (all []credential) {
	if secretHash != "" {
		all = append(all, secretOf(user, secretHash))
	}
	if curveKey != "" {
		all = append(all, credential{curveKey: curveKey})
	}
	return all
}

// login is one credential of a user, with the caller that its connections share.
type login struct {
	caller *Caller
	// added is the user's [User.Added].
	added  int64
	cancel context.CancelCauseFunc
	// Once the credential is replaced, expiry ends the login at deadline. That is a monotonic time, so no
	// step of the wall clock puts it off.
	expiry   *time.Timer
	deadline time.Time
}

func newLogin(u User) *login {
	l := &login{caller: &Caller{name: u.Name}, added: u.Added}
	l.caller.valid, l.cancel = context.WithCancelCause(context.Background())
	return l
}

func (l *login) isOf(u User) bool { return l != nil && l.caller.name == u.Name && l.added == u.Added }

// endWithin makes the login end after left, unless it is to end sooner.
func (l *login) endWithin(left time.Duration) {
	deadline := time.Now().Add(left)
	if l.expiry != nil && !deadline.Before(l.deadline) {
		return
	}
	l.stopTimer()
	expire := func() { l.cancel(wasReplaced(l.caller.name)) }
	l.expiry, l.deadline = time.AfterFunc(left, expire), deadline
	if left == 0 {
		expire() // No peer may get in before the timer has fired.
	}
}

func (l *login) stopTimer() {
	if l.expiry != nil {
		l.expiry.Stop()
	}
}

func wasReplaced(user string) error {
	return Refused("this secret or key of the user %s was replaced: use the new credentials", user)
}

// SetUsers replaces the users, unless a later revision is known. It gives the callers their new rights, and
// cancels [Caller.Valid] of those whose user, secret or key has gone. A nil Gate ignores them.
func (g *Gate) SetUsers(revision int64, users []User) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if revision <= g.revision {
		return
	}
	old, added := g.logins, map[string]int64{}
	g.revision, g.logins = revision, map[credential]*login{}
	for _, u := range users {
		added[u.Name] = u.Added
		g.addLogins(u, old)
	}
	for shown, l := range old {
		if g.logins[shown] == l {
			continue
		}
		l.stopTimer()
		if at, exists := added[l.caller.name]; exists && at == l.added {
			l.cancel(wasReplaced(l.caller.name))
		} else {
			l.cancel(Refused("the user %s was removed", l.caller.name))
		}
	}
}

// addLogins gives each credential of u a login, which is the one in old if that can go on. The caller holds g.mu.
func (g *Gate) addLogins(u User, old map[credential]*login) {
	for _, shown := range credentialsOf(u.Name, u.SecretHash, u.CurveKey) {
		l := old[shown]
		if !l.isOf(u) || l.expiry != nil {
			l = newLogin(u)
		}
		l.caller.setRights(u.Rights)
		g.logins[shown] = l
	}
	for _, r := range u.Replaced {
		for _, shown := range credentialsOf(u.Name, r.SecretHash, r.CurveKey) {
			l := old[shown]
			if !l.isOf(u) {
				l = newLogin(u)
			}
			l.caller.setRights(u.Rights)
			l.endWithin(r.Grace.left(g.clock.Now()))
			g.logins[shown] = l
		}
	}
}

// IsGraceOver reports whether the grace of r, which is one of u's, has ended by this host's wall clock or by its timer.
func (g *Gate) IsGraceOver(u User, r Replaced) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, shown := range credentialsOf(u.Name, r.SecretHash, r.CurveKey) {
		if l := g.logins[shown]; l.isOf(u) && l.caller.valid.Err() != nil {
			return true
		}
	}
	return r.Grace.left(g.clock.Now()) == 0
}
