package address

import (
	"strings"
	"testing"
)

func TestParseGCMs(t *testing.T) {
	t.Parallel()
	got, err := ParseGCMs("a, b.example:6000,,tcp://127.0.0.2,::1,[::1],[::1]:7", LookupPort)
	if want := "a:5000 b.example:6000 127.0.0.2:5000 [::1]:5000 [::1]:5000 [::1]:7"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %v, error %v", got, err)
	}
	for cause, lists := range map[string][]string{
		"no GCM address": {"", " , "},
		"1 to 65535":     {"a:", "a:0", "a:65536", "a:http"},
		"or a host name": {":5000", "a b", "a:1:2", "a\x00b", "*", strings.Repeat("a", 254)},
	} {
		for _, list := range lists {
			if _, err := ParseGCMs(list, LookupPort); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q gave error %v, want %q in it", list, err, cause)
			}
		}
	}
}

func TestAHostsNameLeadsBackToIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		machine    string
		port       int
		name, dial string
	}{
		{"node", 5100, "node", "node:5100"},
		{"127.0.0.1", 6100, "127.0.0.1:6100", "127.0.0.1:6100"},
		{"::1", 5100, "::1", "[::1]:5100"},
		{"::1", 6100, "[::1]:6100", "[::1]:6100"},
	} {
		if name := HostName(c.machine, c.port); name != c.name || OfHost(name) != c.dial || Machine(name) != c.machine {
			t.Errorf("%+v: name %q, dialled at %q, on %q", c, name, OfHost(name), Machine(name))
		}
	}
}
