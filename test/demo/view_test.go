package main

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
)

func TestAnExchangeWithoutAReportIsNotDrawnAsIdle(t *testing.T) {
	t.Parallel()
	q := bsonproto.Queue{Exchanges: []bsonproto.Exchange{{ID: 1, Host: "a"}, {ID: 2, Host: "a"}, {ID: 3, Host: "a"}, {ID: 4, Host: "a"}}}
	stats := bsonproto.QueueStats{Exchanges: []bsonproto.ExchangeStats{{ID: 1, Publishers: 2}, {ID: 2}, {ID: 3, Unknown: true}}}
	const want = "X1[oo] X2[] X3[-] X4[-]"
	if got := drawHost(bsonproto.Host{Name: "a", State: bsonproto.HostUp}, q, stats); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
