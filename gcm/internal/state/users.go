package state

import (
	"slices"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

// maxUsers bounds the list of users, which every update to a host repeats.
const maxUsers = 1000

// AddUser adds a user. With First, it has no effect if the cluster has users already.
type AddUser struct {
	User  auth.User
	First bool
}

// RemoveUser removes the user Name at the request of the user By.
type RemoveUser struct{ Name, By string }

func (d *draft) findUser(name string) (int, bool) {
	return slices.BinarySearchFunc(d.Users, name, func(u auth.User, name string) int { return strings.Compare(u.Name, name) })
}

func (c AddUser) apply(d *draft) error {
	user := c.User
	i, found := d.findUser(user.Name)
	holder := slices.IndexFunc(d.Users, func(u auth.User) bool { return u.CurveKey != "" && u.CurveKey == user.CurveKey })
	switch err := user.Check(); {
	case c.First && len(d.Users) > 0:
		return nil
	case err != nil:
		return invalid("%v", err)
	case found:
		return bsonproto.Failf(bsonproto.ReasonExists, "the user %s exists: remove it first, or choose another name", user.Name)
	case holder >= 0:
		return conflict("the user %s has that CURVE key: give each user its own", d.Users[holder].Name)
	case len(d.Users) >= maxUsers:
		return conflict("the cluster has %d users, the most that it may have: remove one first", maxUsers)
	}
	user.Added = d.Revision
	d.Users, d.changed = slices.Insert(slices.Clone(d.Users), i, user), true
	return nil
}

func (c RemoveUser) apply(d *draft) error {
	i, found := d.findUser(c.Name)
	if !found {
		return invalid("there is no user %.80q: see 'roqctl user list'", c.Name)
	}
	rest := slices.Delete(slices.Clone(d.Users), i, i+1)
	switch {
	case !slices.ContainsFunc(rest, auth.User.AdministersCluster):
		return conflict("%s is the last user with admin on *: add another first", c.Name)
	case c.By == c.Name: // The user's connection would close before the reply.
		return conflict("the user %s cannot remove itself: use another admin's credentials", c.Name)
	}
	d.Users, d.changed = rest, true
	return nil
}
