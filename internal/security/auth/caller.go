// Package auth says who is at the other end of a connection, and what it may do. A [Gate] turns a
// certificate, a secret or a CURVE key into a [Caller], and [Caller.Check] is the one place where
// rights are checked. [Credentials] are the dialling side. docs/security.md describes the model.
package auth

import (
	"context"
	"path"
	"slices"
	"strings"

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

// Caller is a peer that has shown who it is. It never changes.
type Caller struct {
	name    string
	trusted bool
	rights  bsonproto.Rights
	valid   context.Context
}

// Anyone returns the caller of a cluster without security, who may do everything.
func Anyone() *Caller { return &Caller{name: "anonymous", trusted: true, valid: context.Background()} }

// Name returns the name for the log. A host's starts with "host ", which no user's can.
func (c *Caller) Name() string { return c.name }

// IsUser is false for a host, and in a cluster without security.
func (c *Caller) IsUser() bool { return !c.trusted }

// Valid returns a context that ends when the user is removed.
func (c *Caller) Valid() context.Context { return c.valid }

// May reports whether [Caller.Check] would pass.
func (c *Caller) May(need Need, queue string) bool {
	has := func(right Need, patterns []string) bool {
		return need&right != 0 && matchesAny(patterns, queue)
	}
	return c.trusted || c.valid.Err() == nil && (need&Login != 0 || has(AnyRight, c.rights.Admin) ||
		has(Publish, c.rights.Publish) || has(Subscribe, c.rights.Subscribe) || has(Observe, c.rights.Observe))
}

// Check returns a failure with [bsonproto.ReasonRefused], unless the caller meets need for the queue.
func (c *Caller) Check(need Need, queue string) error {
	switch {
	case c.May(need, queue):
		return nil
	case c.valid.Err() != nil:
		return Refused("the user %s was removed", c.name)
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
