package stock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// outage keeps the queue q, which exists unless it is missing, from taking messages.
type outage struct{ begin, end func(rig) }

func (r rig) setMaxBytes(limit int64) {
	r.t.Helper()
	r.must(r.Client().SetStorage(r.t.Context(), "q", bsonproto.Storage{MaxBytes: limit, WhenFull: bsonproto.RefuseNew}))
}

var outages = map[string]outage{
	"missing": {func(r rig) { r.must(r.Client().RemoveQueue(r.t.Context(), "q")) }, func(r rig) { r.create(durable()) }},
	"stopped": {func(r rig) { r.must(r.Client().StopQueue(r.t.Context(), "q")) }, func(r rig) { r.must(r.Client().StartQueue(r.t.Context(), "q")) }},
	"full":    {func(r rig) { r.setMaxBytes(1 << 20) }, func(r rig) { r.setMaxBytes(1 << 30) }},
	"down":    {func(r rig) { r.Node(0).Stop() }, func(r rig) { r.Node(0).Start() }},
}

// startApart returns a cluster whose queue is on one host, and the gateway of another.
func startApart(t *testing.T) (_ rig, gateway string) {
	t.Helper()
	r := start(t, testkit.Options{Hosts: 2, SeparateGCM: true})
	r.create(durable())
	return r, r.Node(1).GatewayAddr()
}

func TestAPUSHIsHeldBackWhileItsQueueTakesNothing(t *testing.T) {
	t.Parallel()
	for name, o := range outages {
		t.Run(name, func(t *testing.T) {
			r, gateway := startApart(t)
			o.begin(r)
			push := r.flood(gateway, "topic=q/k", "size=10000", "then=exit")
			r.awaitOutput(push.Process, "blocked\n")
			push.end()
			o.end(r)
			r.wantNumbers(r.subscribe(client.FromStart), push.count())
			r.wantSent(push.Process)
		})
	}
}

// These outages outlast the minute for which other senders' messages wait, and begin in mid-stream.
func TestAPUSHLosesNothingInALongOutage(t *testing.T) {
	takesMinutes(t)
	t.Parallel()
	for _, name := range []string{"stopped", "full", "down"} {
		t.Run(name, func(t *testing.T) {
			r, gateway := startApart(t)
			r.spawn("push", gateway, "topic=q/k", "count=3000", "size=30000", "rate=100")
			r.wantNumbers(r.subscribe(client.FromStart), 10)
			outages[name].begin(r)
			r.letPass(140 * time.Second)
			outages[name].end(r)
			r.wantNumbers(r.subscribe(client.FromStart), 3000)
		})
	}
}

func TestAPUSHWaitsAMinuteForAMissingQueue(t *testing.T) {
	takesMinutes(t)
	r, gateway := startApart(t)
	outages["missing"].begin(r)
	r.spawn("push", gateway, "topic=q/k", "count=100")
	r.spawn("push", gateway, "topic=never/k", "count=100")
	r.letPass(55 * time.Second)
	const complaint = "could not deliver"
	if strings.Contains(r.Node(1).Log(), complaint) {
		t.Fatal("messages were dropped within the minute")
	}
	outages["missing"].end(r)
	r.wantNumbers(r.subscribe(client.FromStart), 100)
	r.awaitLog(1, complaint)
}
