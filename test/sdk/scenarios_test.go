package sdk_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

// scene is what a scenario plays on: a library's client, and the name of a queue that does not exist yet.
type scene struct {
	*driver
	c       object
	q       string
	gateway string
	admin   *client.Client
}

var scenarios = []struct {
	name string
	play func(scene)
}{
	{"receipts", receipts},
	{"pipeline", pipeline},
	{"selection", selection},
	{"names", names},
	{"gaps", gaps},
	{"transient-gap", transientGap},
	{"last-values", lastValues},
	{"errors", typedErrors},
	{"figures", figures},
	{"jobs", jobs},
	{"blocking-handler", blockingHandler},
	{"lost-job", lostJob},
	{"close-in-handler", closeInHandler},
	{"doubt", doubt},
	{"no-host", noHost},
	{"hang-up", hangUp},
	{"close-after-loss", closeAfterLoss},
	{"dropped-packets", func(s scene) { droppedPackets(s, 3, 4*time.Second) }},
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) {
		o.StatPeriod, o.MaxMessage = time.Second, 1<<20
	}})
	for _, library := range libraries {
		t.Run(library, func(t *testing.T) {
			t.Parallel()
			d, gateway := startDriver(t, library), cluster.Node(0).GatewayAddr()
			for _, scenario := range scenarios {
				t.Run(scenario.name, func(t *testing.T) {
					d.t = t
					c := d.connect(gateway, nil)
					scenario.play(scene{d, c, library + "-" + scenario.name, gateway, cluster.Client()})
					c.do("close")
					must(t, cluster.Client().RemoveQueue(t.Context(), library+"-"+scenario.name)) // The host has few ports.
				})
			}
		})
	}
}

func (s scene) check(holds bool, format string, args ...any) {
	s.t.Helper()
	if !holds {
		s.t.Fatalf(format, args...)
	}
}

func (s scene) createDurable(payloads ...string) {
	s.t.Helper()
	s.c.do("create_queue", s.q, with{"replicas": 1})
	s.publish(payloads...)
}

func (s scene) publish(payloads ...string) {
	s.t.Helper()
	for _, payload := range payloads {
		s.c.do("publish", s.q, "k", payload)
	}
}

func (s scene) stored() call {
	s.t.Helper()
	return s.c.call("subscribe", s.q, with{"start": "start", "until_end": true}).object().call("read_all")
}

// numbers returns those from first up to, but without, end.
func numbers(first, end int) (texts []string) {
	for n := first; n < end; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

func receipts(s scene) {
	s.c.do("create_queue", s.q, with{"keyed": true, "replicas": 1})
	sub := s.c.call("subscribe", s.q).object()
	s.c.do("publish", s.q, "k", "delayed", with{"delay": 3600})
	options := with{"headers": with{"trace": "é1"}, "id": "a", "ttl": 3600}
	first := s.c.call("publish", s.q, "eu/é.17", "paid", options).message()
	again := s.c.call("publish", s.q, "eu/é.17", "paid", options).message()
	s.check(!first.Duplicate && again.Duplicate && again.Offset == first.Offset, "the receipts are %+v and %+v", first, again)

	m := sub.call("next").message()
	want := first
	want.Key, want.Payload, want.ID, want.Headers = "eu/é.17", "paid", "a", map[string]string{"trace": "é1"}
	s.check(fmt.Sprint(m) == fmt.Sprint(want), "got %+v; want %+v", m, want)
	stored, err := time.Parse(time.RFC3339, m.Time)
	s.check(err == nil && time.Since(stored).Abs() < time.Hour, "its time is %q", m.Time)
	sub.call("next", with{"timeout": 0.05}).fails("Timeout")
	s.c.do("publish", s.q, "k", "soon", with{"delay": 0.05})
	sub.yields("soon")
}

func pipeline(s scene) {
	const messages = 9000 // more than every window
	s.createDurable()
	good, bad := s.c.publisher(s.q), s.c.publisher("mistyped")
	good.do("send_numbers", messages)
	good.do("flush")
	s.stored().returns(numbers(0, messages))

	bad.do("send", "k", "unwatched")
	s.c.publisher("mistyped").call("send", "k", "watched").object().call("wait").fails("NoQueue")
	// By now the first message has failed too, which is for its own publisher alone to hear.
	s.check(good.call("send", "k", "one").object().call("wait").message().Offset >= messages, "the receipt lacks its offset")
	good.do("flush")
	failures := bad.call("flush").fails("DeliveryError").Failures
	s.check(fmt.Sprint(failures) == "[[unwatched no-queue false]]", "the failures are %v", failures)
	bad.do("flush")

	other := s.connect(s.gateway, nil)
	other.publisher("mistyped").do("send", "k", "last")
	other.call("close").fails("DeliveryError")
	other.call("publish", s.q, "k", "late").fails("Closed")
	other.call("stats", s.q).fails("Closed")
}

func selection(s scene) {
	s.createDurable()
	for _, key := range []string{"eu.1.paid", "us.2.paid", "eu.3.sent", "us.4.sent"} {
		s.c.do("publish", s.q, key, key)
	}
	sub := s.c.call("subscribe", s.q, with{"prefix": "eu.", "match": []string{"*.*.paid"}, "start": "start"}).object()
	sub.yields("eu.1.paid", "us.2.paid")
	var position string
	sub.call("position").into(&position)
	sub.yields("eu.3.sent")
	waiting := sub.call("next")
	sub.do("close")
	waiting.returns(nil)
	s.c.call("subscribe", s.q, with{"start": position, "until_end": true}).object().call("read_all").returns("[eu.3.sent us.4.sent]")
}

func names(s scene) {
	s.createDurable("a", "b", "c", "d", "e")
	open := func() object { return s.c.call("subscribe", s.q, with{"name": "n", "start": "start"}).object() }
	sub := open()
	sub.yields("a", "b")
	sub.do("abort")
	sub = open()
	sub.yields("b")
	sub.do("close")
	sub = open()
	sub.yields("c")
	sub.do("commit")
	standby := open()
	standby.call("standby").returns(true)
	sub.do("abort")
	standby.yields("d", "e")

	must(s.t, s.admin.RewindSubscriber(s.t.Context(), s.q, "n", client.FromStart))
	standby.yields("a")

	for _, want := range []string{"[a b c d e]", "[]"} { // The end frees the name.
		sub = s.c.call("subscribe", s.q, with{"name": "batch", "start": "start", "until_end": true}).object()
		sub.call("read_all").returns(want)
		sub.do("commit")
	}
}

func gaps(s scene) {
	s.createDurable("a", "b", "c")
	sub := s.c.call("subscribe", s.q, with{"start": "start"}).object()
	sub.yields("a")
	var position string
	sub.call("position").into(&position)
	_, err := s.admin.PurgeQueue(s.t.Context(), s.q, time.Time{})
	must(s.t, err)
	s.publish("d")
	sub = s.c.call("subscribe", s.q, with{"start": position}).object()
	gap := sub.call("next").fails("Gap")
	s.check(gap.Dropped != nil && *gap.Dropped == 2, "the gap is %+v", gap)
	sub.yields("d")
}

func transientGap(s scene) {
	s.c.do("create_queue", s.q)
	p := startProxy(s.t, s.gateway)
	c := s.connect(p.addr, nil)
	sub := c.call("subscribe", s.q, with{"on_gap": true}).object()
	p.cut()
	next := sub.call("next")
	s.awaitEvent("gap None")
	s.publish("after")
	s.check(next.message().Payload == "after", "the subscription has not gone on")
	c.do("close")
}

func lastValues(s scene) {
	s.c.do("create_queue", s.q, with{"keep_last": true, "replicas": 1})
	s.publish("old", "new")
	s.check(s.c.call("get", s.q, "k").message().Payload == "new", "the last value is wrong")
	s.c.call("subscribe", s.q, with{"start": "last"}).object().yields("new")
	s.c.do("forget", s.q, "k")
	s.c.call("get", s.q, "k").returns(nil)
}

func typedErrors(s scene) {
	s.c.do("create_queue", s.q)
	s.c.do("create_queue", s.q, with{"if_not_exists": true})
	for class, calls := range map[string][]call{
		"NoQueue": {
			s.c.call("publish", "mistyped", "k", "p"), s.c.call("subscribe", "mistyped"), s.c.call("work", "mistyped", "g"),
			s.c.call("call", "mistyped", "k", "p"), s.c.call("get", "mistyped", "k"), s.c.call("stats", "mistyped"),
			s.c.call("kpis", "mistyped"), s.c.call("create_group", "mistyped", "g"),
		},
		"Malformed": {
			s.c.call("publish", s.q+"/x", "k", "p"), s.c.call("publish", s.q, "k", "p", with{"headers": with{"a b": "c"}}),
			s.c.call("subscribe", s.q, with{"start": "yesterday"}), s.c.call("create_group", s.q, "g", with{"misspelt": 1}),
			s.c.call("publish", s.q, "k", "p", with{"ttl": 0}), s.c.publisher(s.q).call("send", "k", "p", with{"id": ""}),
			object{driver: s.driver}.call("connect", "a host"),
			object{driver: s.driver}.call("connect", s.gateway, with{"credentials": s.t.TempDir() + "/missing"}),
		},
		"Exists":    {s.c.call("create_queue", s.q)},
		"Transient": {s.c.call("subscribe", s.q, with{"name": "n"}), s.c.call("publish", s.q, "k", "p", with{"delay": 1})},
		"NotKeyed":  {s.c.call("publish", s.q, "k", "p", with{"id": "a"})},
		"NoWorker":  {s.c.call("call", s.q, "k", "p")},
		"TooLarge":  {s.c.call("publish", s.q, "k", strings.Repeat("x", 1<<20+1))},
		"TypeError": {s.c.call("publish", s.q, "k", 17)},
	} {
		for _, c := range calls {
			s.check(!c.fails(class).Doubt, "%s is in doubt", c.what)
		}
	}
	s.publish("the client goes on")
}

func figures(s scene) {
	s.createDurable("a", "b", "c")
	kpis := s.c.call("kpis", s.q).object()
	testkit.Eventually(s.t, "a report counts the messages", func() bool {
		var report map[string]any
		kpis.call("next").into(&report)
		return report["total_messages"] == 3.0
	})
	testkit.Eventually(s.t, "the statistics count them", func() bool {
		var stats client.QueueStats
		s.c.call("stats", s.q).into(&stats)
		return len(stats.Exchanges) == 1 && stats.Exchanges[0].StoredMessages == 3
	})
}
