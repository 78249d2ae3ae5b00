package auth

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestZ85MatchesRFC32(t *testing.T) {
	t.Parallel()
	key := Key(slices.Repeat([]byte{0x86, 0x4F, 0xD2, 0x6F, 0xB5, 0x59, 0xF7, 0x5B}, 4))
	text := strings.Repeat("HelloWorld", 4)
	if parsed, err := ParseKey(text); key.Z85() != text || parsed != key || err != nil {
		t.Errorf("printed %s, and parsed %x, %v", key.Z85(), parsed, err)
	}
	if largest, err := ParseKey(strings.Repeat("%nSc0", 8)); err != nil || largest != Key(slices.Repeat([]byte{0xff}, 32)) {
		t.Errorf("the largest key is %x, %v", largest, err)
	}
	for _, bad := range []string{"", text[1:], text + "0", "~" + text[1:], text[:39] + " ", "%nSc1" + text[5:]} {
		if _, err := ParseKey(bad); !errors.Is(err, errBadKey) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestPatterns(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		pattern string
		yes, no []string
	}{
		{"orders", []string{"orders"}, []string{"orders2", "Orders", "order", "", WholeCluster}},
		{"eu.*", []string{"eu.", "eu.paris.1"}, []string{"eu", "eux", "x.eu.paris", WholeCluster}},
		{"*-dead", []string{"a-dead"}, []string{"a-dead2", WholeCluster}},
		{"a*b*c", []string{"abc", "a.b.b.c"}, []string{"acb"}},
		{"*", []string{"orders", WholeCluster}, nil},
	} {
		caller := &Caller{name: "ann", valid: t.Context()}
		caller.setRights(bsonproto.Rights{Publish: []string{c.pattern}})
		for _, queue := range slices.Concat(c.yes, c.no) {
			if got := caller.May(Publish, queue); got != slices.Contains(c.yes, queue) || caller.May(Subscribe|Observe|Admin, queue) {
				t.Errorf("%q for the queue %q: %v", c.pattern, queue, got)
			}
		}
	}
}

func TestBadUsersGetTheirReason(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*User){
		"invalid user name":     func(u *User) { u.Name = "host a" },
		"needs a secret":        func(u *User) { u.SecretHash = "" },
		"SHA-256":               func(u *User) { u.SecretHash = "secret" },
		"this one has 0":        func(u *User) { u.Rights.Admin = nil },
		"this one has 65":       func(u *User) { u.Rights.Publish = slices.Repeat([]string{"q"}, maxPatterns) },
		"invalid queue pattern": func(u *User) { u.Rights.Observe = []string{"[a-z]"} },
		"Z85":                   func(u *User) { u.CurveKey = "short" },
	} {
		u := newUser("ann", 1)
		must(t, u.Check())
		spoil(&u)
		wantError(t, u.Check(), want)
	}
}

// newUser returns an admin whose secret is its name.
func newUser(name string, added int64) User {
	return User{Name: name, Rights: bsonproto.Rights{Admin: []string{WholeCluster}}, SecretHash: HashSecret(name), Added: added}
}

func reasonOf(_ *Caller, err error) bsonproto.Reason {
	if failure, ok := errors.AsType[*bsonproto.Failure](err); ok {
		return failure.Reason
	}
	return ""
}

func TestOnlyACurrentGateRefuses(t *testing.T) {
	t.Parallel()
	g, key := new(Gate), NewSecretKey().Public()
	strangersGet := func(want bsonproto.Reason) {
		t.Helper()
		for i, got := range []bsonproto.Reason{
			reasonOf(g.BySecret("ann", "wrong")), reasonOf(g.BySecret("nobody", "ann")), reasonOf(g.BySecret("keyed", "")), reasonOf(g.ByKey(Key{})),
		} {
			if got != want {
				t.Errorf("stranger %d got %q, want %q", i, got, want)
			}
		}
	}
	strangersGet(bsonproto.ReasonUnavailable)
	g.SetUsers(1, []User{newUser("ann", 1), {Name: "keyed", CurveKey: key.Z85()}})
	strangersGet(bsonproto.ReasonRefused)
	g.SetCurrent("a", false)
	strangersGet(bsonproto.ReasonUnavailable)
	if caller, err := g.ByKey(key); err != nil || caller.Name() != "keyed" {
		t.Errorf("a known user got %v, %v", caller, err)
	}
	g.SetCurrent("b", true)
	strangersGet(bsonproto.ReasonRefused)
}

func TestRemovalEndsOnlyThatUser(t *testing.T) {
	t.Parallel()
	g, callers := new(Gate), map[string]*Caller{}
	first := []User{newUser("stays", 1), newUser("goes", 1), newUser("returns", 1)}
	g.SetUsers(1, first)
	for _, u := range first {
		var err error
		callers[u.Name], err = g.BySecret(u.Name, u.Name)
		must(t, err)
	}
	g.SetUsers(4, []User{newUser("stays", 1), newUser("returns", 4)})
	g.SetUsers(3, first) // from a GCM that is behind

	must(t, callers["stays"].Check(Admin, WholeCluster))
	wantError(t, callers["stays"].Check(Host, WholeCluster), "only a host")
	wantError(t, callers["goes"].Check(Login, ""), "was removed")
	wantError(t, callers["returns"].Check(Login, ""), "was removed")
	if goes, returns := reasonOf(g.BySecret("goes", "goes")), reasonOf(g.BySecret("returns", "returns")); goes != bsonproto.ReasonRefused || returns != "" {
		t.Errorf("the removed user gets %q, and the new one %q", goes, returns)
	}
}
