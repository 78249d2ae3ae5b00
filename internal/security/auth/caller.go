// Package auth says who is at the other end of a connection, and what it may do. A [Gate] turns a
// certificate, a secret or a CURVE key into a [Caller], and [Caller.Check] is the one place where
// rights are checked. [Credentials] are the dialling side. docs/security.md describes the model.
package auth

import (
	"context"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/roq-go/roq/bsonproto"
)

// Need is a set of rights, of which a caller must have one.
type Need uint8

// The needs. The zero value lets no user in, so what has no rule is closed.
const (
	Host    Need = 0
	Publish Need = 1 << (iota - 1)
	Subscribe
	Observe
	Admin
	// Login is met by every user, whatever the queue.
	Login

	AnyRight = Publish | Subscribe | Observe | Admin
)

// WholeCluster stands in for a queue's name in what concerns them all. Only the pattern "*" matches it.
const WholeCluster = "*"

// ChangeLogged is the message of the log line that says who changed what.
const ChangeLogged = "admin change"

func (n Need) String() string {
	var names []string
	for i, name := range []string{"publish", "subscribe", "observe", "admin", "login"} {
		if n&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// Caller is a peer that has shown who it is. All connections that logged in with the same secret or key share one.
type Caller struct {
	name    string
	trusted bool
	rights  atomic.Pointer[bsonproto.Rights]
	// valid ends with the refusal that the caller gets from then on.
	valid   context.Context
	changes atomic.Int64

	mu       sync.Mutex
	watchers map[*func()]struct{}
}

// Anyone returns the caller of a cluster without security, who may do everything.
func Anyone() *Caller { return &Caller{name: "anonymous", trusted: true, valid: context.Background()} }

// Name returns the name for the log. A host's starts with "host ", which no user's can.
func (c *Caller) Name() string { return c.name }

// IsUser is false for a host, and in a cluster without security.
func (c *Caller) IsUser() bool { return !c.trusted }

// Valid returns a context that ends when the user is removed, or the secret or key that it logged in with stops working.
func (c *Caller) Valid() context.Context { return c.valid }

// Rights returns the caller's present rights, which must not be modified. One that is no user has them all.
func (c *Caller) Rights() bsonproto.Rights {
	if c.trusted {
		return bsonproto.Rights{Admin: []string{WholeCluster}}
	}
	return *c.rights.Load()
}

// Changes counts the changes of the caller's rights. The result of a check holds for as long as the count that was read before it.
func (c *Caller) Changes() int64 { return c.changes.Load() }

// OnChange calls changed, which must not block, after each change of the caller's rights until stop is called.
func (c *Caller) OnChange(changed func()) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers == nil {
		c.watchers = map[*func()]struct{}{}
	}
	c.watchers[&changed] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, &changed)
	}
}

func (c *Caller) setRights(rights bsonproto.Rights) {
	if reflect.DeepEqual(c.rights.Load(), &rights) {
		return
	}
	c.rights.Store(&rights)
	c.changes.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	for changed := range c.watchers {
		(*changed)()
	}
}

// May reports whether [Caller.Check] would pass.
func (c *Caller) May(need Need, queue string) bool {
	if c.trusted {
		return true
	}
	rights := c.rights.Load()
	has := func(right Need, patterns []string) bool {
		return need&right != 0 && matchesAny(patterns, queue)
	}
	return c.valid.Err() == nil && (need&Login != 0 || has(AnyRight, rights.Admin) ||
		has(Publish, rights.Publish) || has(Subscribe, rights.Subscribe) || has(Observe, rights.Observe))
}

// Check returns a failure with [bsonproto.ReasonRefused], unless the caller meets need for the queue.
func (c *Caller) Check(need Need, queue string) error {
	switch {
	case c.May(need, queue):
		return nil
	case c.valid.Err() != nil:
		return context.Cause(c.valid)
	case need == Host:
		return Refused("only a host of the cluster may do this, and %s is a user", c.name)
	case queue == WholeCluster:
		return Refused("the user %s lacks the right to %v on all queues (*)", c.name, need)
	case need == AnyRight:
		return Refused("the user %s has no right on the queue %.128q", c.name, queue)
	}
	return Refused("the user %s lacks the right to %v on the queue %.128q", c.name, need, queue)
}

func matchesAny(patterns []string, queue string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, queue) // [User.Check] lets no malformed pattern in.
		return matched || pattern == WholeCluster
	})
}

// Refused returns the failure that tells a peer not to try again.
func Refused(format string, args ...any) error {
	return bsonproto.Failf(bsonproto.ReasonRefused, format, args...)
}
