package gateway_test

import (
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

var traced = client.Headers{"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}

// publishWith has messages confirmed, with their keys as their payloads unless they have one.
func (r rig) publishWith(queue string, messages ...client.Outgoing) {
	r.t.Helper()
	p, err := r.Client().Publisher(r.t.Context(), queue)
	r.must(err)
	for _, m := range messages {
		if m.Payload == nil {
			m.Payload = m.Key
		}
		r.must(p.PublishWith(r.t.Context(), m))
	}
	r.must(p.Close())
}

// plainSubscriber returns a SUB socket on a queue's own port, once it counts as one of so many subscribers.
func (r rig) plainSubscriber(queue string, subscribers int) socket {
	r.t.Helper()
	q, err := r.Client().Queue(r.t.Context(), queue)
	r.must(err)
	conn, err := wire.Dialer{Socket: r.Dial}.Dial(r.t.Context(), q.Exchanges[0].Back, zmtp.Sub)
	r.must(err)
	r.t.Cleanup(conn.Close)
	s := socket{rig: r, conn: conn}
	s.subscribe("")
	testkit.Eventually(r.t, "the plain subscriber is attached", func() bool {
		stats, err := r.Client().Stats(r.t.Context(), queue)
		return err == nil && stats.Subscribers == subscribers
	})
	return s
}

func TestSocketsGetNoFrameOfHeadersTTLOrDelay(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Configure: func(_ int, o *settings.Options) { o.LogLevel = slog.LevelDebug }})
	r := rig{Cluster: cluster, t: t, node: cluster.Node(0)}
	r.durable("d")
	r.transient("t")
	large := strings.Repeat("x", maxMessage)
	for i, queue := range []string{"d", "t"} {
		sub := r.dial(zmtp.Sub)
		sub.subscribe(queue + "/")
		r.awaitLog(attached, i+1)
		worker := r.dial(zmtp.Dealer)
		worker.send("WORK", queue+"/g", "8")
		worker.expect("READY")
		worker.expect("VALUES")
		readers := []func(key, payload string){
			func(key, payload string) { sub.expect(queue+"/"+key, payload) },
		}
		plain := r.plainSubscriber(queue, 2)
		readers = append(readers, func(key, payload string) { plain.expect(key, "*", payload) })

		messages := []client.Outgoing{
			{Key: []byte("first"), Payload: []byte("1"), Headers: traced}, {Key: []byte("bare"), Payload: []byte("2")},
			{Key: []byte("large"), Payload: []byte(large), Headers: client.Headers{"a": large[:client.MaxHeaderBytes-1]}},
		}
		if queue == "d" {
			messages = append(messages,
				client.Outgoing{Key: []byte("ttl"), Payload: []byte{}, TTL: time.Hour},
				client.Outgoing{Key: []byte("all"), Payload: []byte("5"), Headers: traced, TTL: time.Hour, Delay: 50 * time.Millisecond})
			replay := r.dial(zmtp.Dealer)
			replay.send("REPLAY", "d/", "start")
			replay.expect("READY")
			readers = append(readers, func(key, payload string) { replay.expect("MSG", "d/"+key, payload, "*") })
			r.publishWith(queue, client.Outgoing{Key: []byte("expired"), TTL: time.Nanosecond})
		}
		r.publishWith(queue, messages...)
		jobs := map[string]string{}
		for _, m := range messages {
			for _, read := range readers {
				read(string(m.Key), string(m.Payload))
			}
			job := worker.expect("JOB", "*", "*", "*", "1")
			jobs[job[2]] = job[3]
			worker.send("ACK", job[1])
		}
		for _, m := range messages {
			if payload, ok := jobs[queue+"/"+string(m.Key)]; !ok || payload != string(m.Payload) {
				t.Errorf("the job %s/%s is missing, or has the payload %.20q", queue, m.Key, payload)
			}
		}
	}
}

func TestHeadersPassASocketsWorkerIntoResultsAndDeadLetters(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		for _, name := range []string{"q", "results", "dead"} {
			r.durable(name)
		}
		c := r.Client()
		r.must(c.CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g", Patterns: []string{"job.*"}, Results: "results", DeadTo: "dead"}))
		d := r.work("q/g")
		r.publishWith("q", client.Outgoing{Key: []byte("job.not.one")}, client.Outgoing{Key: []byte("job.good"), Headers: traced})
		d.send("ACK", d.expect("JOB", "*", "q/job.good", "job.good", "1")[1], "done")
		r.publishWith("q", client.Outgoing{Key: []byte("job.bad"), Headers: traced})
		d.send("REJECT", d.expect("JOB", "*", "q/job.bad", "job.bad", "1")[1], "no")

		marked := client.Headers{"roq-error": "no", "roq-attempts": "1", "roq-queue": "q", "roq-group": "g", "roq-job": "1:3"}
		maps.Copy(marked, traced)
		for queue, want := range map[string]client.Headers{"results": traced, "dead": marked} {
			sub, err := c.SubscribeWith(t.Context(), client.SubscriberConfig{Queue: queue, From: client.FromStart})
			r.must(err)
			var got client.Message
			for got, err = range sub.Messages(t.Context()) {
				break
			}
			if err != nil || !maps.Equal(got.Headers(), want) {
				t.Errorf("%s has the headers %q, want %q: %v", queue, got.Headers(), want, err)
			}
		}
	})
}
