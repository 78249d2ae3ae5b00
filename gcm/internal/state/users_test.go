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
