package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/security/auth"
)

func adding(name, pattern, key string) Change {
	user := auth.User{Name: name, Rights: bsonproto.Rights{Admin: []string{pattern}}, SecretHash: auth.HashSecret(name), CurveKey: key}
	return Change{AddUser: &AddUser{User: user}}
}

func listUsers(s *cluster.State) string {
	var names []string
	for _, u := range s.Users {
		names = append(names, fmt.Sprint(u.Name, "@", u.Added))
	}
	return strings.Join(names, " ")
}

func TestUsers(t *testing.T) {
	t.Parallel()
	key, first := auth.Key{1}.Z85(), adding("root", "*", "")
	first.AddUser.First = true
	removing := func(name, by string) Change { return Change{RemoveUser: &RemoveUser{Name: name, By: by}} }
	s := new(cluster.State)
	for i, step := range []struct {
		change Change
		want   string
	}{
		{first, "root@1"},
		{adding("ann", "orders", key), "ann@2 root@1"},
		{adding("ann", "*", ""), "refused (exists)"},
		{adding("bob", "*", key), "refused (conflict): the user ann has that CURVE key"},
		{adding("bob!", "*", ""), "refused (invalid)"},
		{removing("bob", "root"), "refused (invalid): there is no user"},
		{removing("root", "host a"), "refused (conflict): root is the last user with admin on *"},
		{adding("bob", "*", ""), "ann@2 bob@3 root@1"},
		{removing("root", "root"), "refused (conflict): the user root cannot remove itself"},
		{removing("root", "bob"), "ann@2 bob@3"},
		{first, "no effect"},
		{removing("ann", "bob"), "bob@3"},
		{adding("ann", "orders", key), "ann@6 bob@3"},
	} {
		before := listUsers(s)
		next, got := run(s, step.change)
		if next != s {
			got = listUsers(next)
		}
		if !strings.HasPrefix(got, step.want) || next != s && got != step.want || listUsers(s) != before {
			t.Fatalf("step %d: got %q, want %q; the earlier State went from %q to %q", i, got, step.want, before, listUsers(s))
		}
		s = next
	}
}

func TestUsersAreBounded(t *testing.T) {
	t.Parallel()
	s := &cluster.State{Users: slices.Repeat([]auth.User{{Name: "a"}}, maxUsers-1)}
	s, _ = run(s, adding("last", "*", ""))
	if _, got := run(s, adding("more", "*", "")); len(s.Users) != maxUsers || !strings.Contains(got, "the most that it may have") {
		t.Errorf("with %d users: %s", len(s.Users), got)
	}
}

func TestSettingRightsKeepsAnAdmin(t *testing.T) {
	s := newGroupState(t)
	setting := func(name string, admin ...string) Change {
		return Change{SetUser: &SetUser{Name: name, Rights: bsonproto.Rights{Admin: admin}}}
	}
	s.accepts(adding("root", "*", ""))
	s.accepts(adding("ann", "orders", ""))
	s.refuses(setting("root", "orders*"), "root is the last user with admin on *")
	s.refuses(setting("bob", "*"), "there is no user")
	s.refuses(setting("ann"), "needs 1 to 64 rights")
	s.refuses(setting("ann", "a b"), "invalid queue pattern")
	if _, got := run(s.State, setting("ann", "orders")); got != "no effect" {
		t.Errorf("setting the same rights: %s", got)
	}
	before := s.State
	s.accepts(setting("ann", "*"))
	s.accepts(setting("root", "orders*"))
	s.refuses(setting("ann", "orders"), "ann is the last user with admin on *")
	if listUsers(s.State) != listUsers(before) || !before.Users[1].AdministersCluster() {
		t.Errorf("the users were %+v, and are %+v", before.Users, s.Users)
	}
}

// rotating gives ann the secret and the key with these numbers, or for 0 leaves them. Its times are in milliseconds.
func rotating(secret, key byte, now, grace int64) Change {
	c := &RotateUser{Name: "ann", Grace: auth.Grace{Millis: grace, UntilMillis: now + grace}}
	if secret != 0 {
		c.SecretHash = auth.HashSecret(fmt.Sprint(secret))
	}
	if key != 0 {
		c.CurveKey = auth.Key{key}.Z85()
	}
	return Change{RotateUser: c}
}

// listReplaced writes each entry as its revision, s for a secret, k for a key, and the end of its grace.
func listReplaced(u auth.User) string {
	var all []string
	for _, r := range u.Replaced {
		all = append(all, fmt.Sprintf("%d%s%s:%d", r.Revision, "s"[:min(1, len(r.SecretHash))], "k"[:min(1, len(r.CurveKey))], r.Grace.UntilMillis))
	}
	return strings.Join(all, " ")
}

func TestRotations(t *testing.T) {
	t.Parallel()
	s, _ := run(new(cluster.State), adding("ann", "*", auth.Key{1}.Z85()))
	s, _ = run(s, adding("bob", "*", auth.Key{99}.Z85()))
	ending := func(revision int64) Change { return Change{EndGrace: &EndGrace{Name: "ann", Revision: revision}} }
	most := bsonproto.MaxGrace.Milliseconds()
	for i, step := range []struct {
		change Change
		want   string
	}{
		{rotating(0, 0, 0, 100), "refused (invalid): a rotation needs a new secret, a new CURVE key or both"},
		{rotating(2, 0, 0, -1), "refused (invalid): the grace goes from 0 to 90 days"},
		{rotating(2, 0, 0, most+1), "refused (invalid): the grace goes from 0 to 90 days"},
		{Change{RotateUser: &RotateUser{Name: "ann", CurveKey: "short"}}, "refused (invalid): a CURVE key is 40 characters of Z85, as zmq_curve_keypair makes them"},
		{rotating(0, 99, 0, 100), "refused (conflict): the user bob has that CURVE key: give each user its own"},
		{rotating(2, 2, 0, 100), "3sk:100"},
		{rotating(2, 2, 10, 100), "no effect"},
		{adding("cy", "*", auth.Key{1}.Z85()), "refused (conflict): the user ann has that CURVE key: give each user its own"},
		{rotating(0, 1, 10, 100), "refused (conflict): that secret or key of the user ann has been replaced: make a new one"},
		{rotating(3, 0, 20, most), fmt.Sprint("3sk:100 4s:", 20+most)},
		{rotating(0, 3, 30, 100), "3sk:100 4s:130 5k:130"},
		{rotating(4, 4, 40, 10), "3sk:50 4s:50 5k:50 6sk:50"},
		{rotating(5, 5, 40, 10), "refused (conflict): the user ann is in the grace of 4 rotations, the most that it may be: wait for one to end, or rotate with a grace of 0"},
		{ending(4), "3sk:50 5k:50 6sk:50"},
		{ending(4), "no effect"},
		{rotating(4, 4, 0, 0), ""},
		{rotating(5, 0, 0, 100), "9s:100"},
		{ending(9), ""},
		{rotating(5, 0, 0, 0), "no effect"},
	} {
		before := listReplaced(s.Users[0])
		next, got := run(s, step.change)
		if next != s {
			got = listReplaced(next.Users[0])
		}
		if got != step.want || listReplaced(s.Users[0]) != before {
			t.Fatalf("step %d: got %q, want %q; the earlier State went from %q to %q", i, got, step.want, before, listReplaced(s.Users[0]))
		}
		s = next
	}
	if ann := s.Users[0]; ann.SecretHash != auth.HashSecret("5") || ann.CurveKey != (auth.Key{4}).Z85() {
		t.Errorf("the user ends as %+v", ann)
	}
}
