package state

import (
	"bytes"
	"cmp"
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
	keyTaken := d.checkKeyIsFree(user)
	switch err := user.Check(); {
	case c.First && len(d.Users) > 0:
		return nil
	case err != nil:
		return invalid("%v", err)
	case found:
		return bsonproto.Failf(bsonproto.ReasonExists, "the user %s exists: change it with 'roqctl user set' or 'user rotate', or choose another name", user.Name)
	case keyTaken != nil:
		return keyTaken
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
		return noUser(c.Name)
	}
	rest := slices.Delete(slices.Clone(d.Users), i, i+1)
	switch {
	case !slices.ContainsFunc(rest, auth.User.AdministersCluster):
		return lastAdmin(c.Name)
	case c.By == c.Name: // The user's connection would close before the reply.
		return conflict("the user %s cannot remove itself: use another admin's credentials", c.Name)
	}
	d.Users, d.changed = rest, true
	return nil
}

// SetUser replaces a user's rights.
type SetUser struct {
	Name   string
	Rights bsonproto.Rights
}

func (c SetUser) apply(d *draft) error {
	i, found := d.findUser(c.Name)
	if !found {
		return noUser(c.Name)
	}
	user := d.Users[i]
	user.Rights = c.Rights
	if err := user.Check(); err != nil {
		return invalid("%v", err)
	}
	d.putUser(i, user)
	if !slices.ContainsFunc(d.Users, auth.User.AdministersCluster) {
		return lastAdmin(c.Name)
	}
	return nil
}

// putUser compares the users as they are stored, since an empty list becomes nil on a member that has restarted.
func (d *draft) putUser(i int, user auth.User) {
	if !bytes.Equal(bsonproto.Marshal(user), bsonproto.Marshal(d.Users[i])) {
		d.Users, d.changed = slices.Clone(d.Users), true
		d.Users[i] = user
	}
}

// maxReplaced bounds the rotations of one user whose graces run at the same time.
const maxReplaced = 4

// RotateUser gives a user a new secret, a new CURVE key or both. What they replace works until Grace ends,
// and so does what earlier rotations replaced, unless its own grace ends sooner.
type RotateUser struct {
	Name                 string
	SecretHash, CurveKey string
	Grace                auth.Grace
}

func (c RotateUser) apply(d *draft) error {
	i, found := d.findUser(c.Name)
	if !found {
		return noUser(c.Name)
	}
	old := d.Users[i]
	user := old
	user.SecretHash, user.CurveKey = cmp.Or(c.SecretHash, old.SecretHash), cmp.Or(c.CurveKey, old.CurveKey)
	if err := cmp.Or(c.check(old), d.checkKeyIsFree(user)); err != nil {
		return err
	}
	if err := user.Check(); err != nil {
		return invalid("%v", err)
	}
	user.Replaced = c.replaced(old, d.Revision)
	if len(user.Replaced) > maxReplaced {
		return conflict("the user %s is in the grace of %d rotations, the most that it may be: wait for one to end, or rotate with a grace of 0", c.Name, maxReplaced)
	}
	d.putUser(i, user)
	return nil
}

func (c RotateUser) check(user auth.User) error {
	isReused := func(r auth.Replaced) bool {
		return r.SecretHash != "" && r.SecretHash == c.SecretHash || r.CurveKey != "" && r.CurveKey == c.CurveKey
	}
	switch {
	case c.SecretHash == "" && c.CurveKey == "":
		return invalid("a rotation needs a new secret, a new CURVE key or both")
	case c.Grace.Millis < 0 || c.Grace.Millis > bsonproto.MaxGrace.Milliseconds():
		return invalid("the grace goes from 0 to 90 days")
	case slices.ContainsFunc(user.Replaced, isReused):
		return conflict("that secret or key of the user %s has been replaced: make a new one", c.Name)
	}
	return nil
}

// replaced returns the [auth.User.Replaced] that old has after the rotation.
func (c RotateUser) replaced(old auth.User, revision int64) (all []auth.Replaced) {
	if c.Grace.Millis == 0 {
		return nil
	}
	for _, r := range old.Replaced {
		r.Grace = auth.Grace{Millis: min(r.Grace.Millis, c.Grace.Millis), UntilMillis: min(r.Grace.UntilMillis, c.Grace.UntilMillis)}
		all = append(all, r)
	}
	newest := auth.Replaced{Revision: revision, Grace: c.Grace}
	if c.SecretHash != "" && c.SecretHash != old.SecretHash {
		newest.SecretHash = old.SecretHash
	}
	if c.CurveKey != "" && c.CurveKey != old.CurveKey {
		newest.CurveKey = old.CurveKey
	}
	if newest.SecretHash != "" || newest.CurveKey != "" {
		all = append(all, newest)
	}
	return all
}

// EndGrace forgets what a user's rotation at Revision has replaced, so that no step of a clock can bring it back.
type EndGrace struct {
	Name     string
	Revision int64
}

func (c EndGrace) apply(d *draft) error {
	if i, found := d.findUser(c.Name); found {
		user := d.Users[i]
		user.Replaced = slices.DeleteFunc(slices.Clone(user.Replaced), func(r auth.Replaced) bool { return r.Revision == c.Revision })
		d.putUser(i, user)
	}
	return nil
}

// checkKeyIsFree refuses a user's CURVE key if another user can log in with it.
func (d *draft) checkKeyIsFree(user auth.User) error {
	for _, other := range d.Users {
		if other.Name != user.Name && other.HasKey(user.CurveKey) {
			return conflict("the user %s has that CURVE key: give each user its own", other.Name)
		}
	}
	return nil
}

func noUser(name string) error {
	return invalid("there is no user %.80q: see 'roqctl user list'", name)
}

func lastAdmin(name string) error {
	return conflict("%s is the last user with admin on *: add another first", name)
}
