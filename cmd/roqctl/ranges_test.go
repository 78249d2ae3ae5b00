package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roq-go/roq/client"
)

func TestRangesAreDrawnWithWhatIsKnown(t *testing.T) {
	t.Parallel()
	const half, all = client.KeyPoints / 2, client.KeyPoints
	q := client.Queue{
		Exchanges: []client.Exchange{{ID: 1, Host: "a"}, {ID: 2, Host: "b"}, {ID: 3, Host: "c"}, {ID: 4, Host: "d"}},
		Keys: &client.KeyMap{
			Homes: []client.KeyHome{
				{KeyRange: client.KeyRange{To: 9}, Exchange: 4},
				{KeyRange: client.KeyRange{From: 9, To: half}, Exchange: 1},
				{KeyRange: client.KeyRange{From: half, To: all - 1}, Exchange: 3},
				{KeyRange: client.KeyRange{From: all - 1, To: all}, Exchange: 2},
			},
			Move: &client.KeyMove{KeyRange: client.KeyRange{From: half / 2, To: half}, Source: 1, Target: 3},
		},
	}
	hot := func(key string, point int64) *client.KeyLoad {
		return &client.KeyLoad{Hottest: &client.HotKey{Key: key, Point: point, Share: 0.5}}
	}
	stats := client.QueueStats{Exchanges: []client.ExchangeStats{
		{ID: 1, PerSecond: client.Traffic{MessagesIn: 20, BytesIn: 2048}, Keys: hot(`"eu.1"`, 9)},
		{ID: 2, Unknown: true},
		{ID: 3, Keys: hot(`"has left"`, 9)},
		{ID: 4, Keys: hot("", 0)},
	}}
	const want = `KEYS                                SHARE  HOME  HOST  IN/S  BYTES/S  HOTTEST KEY
[#...............................]  <1%    4     d     0     0 B      hidden (50%)
[################................]  50%    1     a     20    2.0 KiB  "eu.1" (50%)
[................################]  50%    3     c     0     0 B      -
[...............................#]  <1%    2     b     -     -        -
[........>>>>>>>>................]  25% of the keys are moving from Exchange 1 to Exchange 3
`
	if diff := cmp.Diff(want, describeRanges(q, stats)); diff != "" {
		t.Errorf("the ranges differ (-want +got):\n%s", diff)
	}
}
