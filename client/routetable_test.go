package client

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

func TestTheRouteTable(t *testing.T) {
	t.Parallel()
	const eighth = bsonproto.KeyPoints / 8
	keys := func(from, to int64) bsonproto.KeyRange {
		return bsonproto.KeyRange{From: from * eighth, To: to * eighth}
	}
	home := func(lane string, version, from, to int64) claim[string] {
		return claim[string]{lane: lane, home: keyspace.Home{Version: version, Keys: keys(from, to)}}
	}
	written := func(c claim[string], from, to int64) claim[string] {
		c.written = keys(from, to)
		return c
	}
	for _, test := range []struct {
		when   string
		claims []claim[string]
		want   string // the lane of each eighth, with a space between routes
	}{
		{"nobody has answered", nil, "--------"},
		{"one has all", []claim[string]{written(home("a", 1, 0, 8), 1, 7), home("b", 0, 0, 0)}, "aaaaaaaa"},
		{"the handover is known", []claim[string]{home("a", 2, 0, 4), home("b", 0, 0, 0)}, "aaaa ----"},
		{"the takeover is known first", []claim[string]{home("a", 1, 0, 8), home("b", 2, 4, 8)}, "aaaa bbbb"},
		{"the order of claims is reversed", []claim[string]{home("b", 2, 4, 8), home("a", 1, 0, 8)}, "aaaa bbbb"},
		{"moved keys are in doubt", []claim[string]{written(home("a", 1, 0, 8), 1, 6), home("b", 2, 4, 8)}, "aaaa -- bb"},
		{"they have come back", []claim[string]{written(home("a", 3, 0, 8), 1, 6), home("b", 2, 4, 8)}, "aaaaaaaa"},
		{"a claim is two moves old", []claim[string]{home("a", 1, 0, 8), home("c", 3, 4, 6)}, "aaaa cc aa"},
		{"an emptied Exchange has doubts", []claim[string]{home("a", 3, 0, 8), written(home("b", 3, 0, 0), 5, 6)}, "aaaaa - aa"},
		{"a claim passes the key space", []claim[string]{home("a", 1, -1, 9)}, "aaaaaaaa"},
	} {
		table := newRouteTable(test.claims, "-")
		var routes []string
		for i, r := range table {
			routes = append(routes, strings.Repeat(r.to, int((r.To-r.From)/eighth)))
			if table.find(r.From) != &table[i] || table.find(r.To-1) != &table[i] || !table.leadsTo(r.KeyRange, r.to) {
				t.Errorf("when %s, the route %v is not found", test.when, r)
			}
		}
		if got := strings.Join(routes, " "); got != test.want {
			t.Errorf("when %s, got %q, want %q", test.when, got, test.want)
		}
	}
}
