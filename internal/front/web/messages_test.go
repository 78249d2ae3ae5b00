package web_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

const messages = "/api/queues/q/messages"

// listedMessage is a message as a program reads it.
type listedMessage struct {
	Key, Payload, TTL string
	ID                string
	PayloadBase64     []byte `json:"payload_base64"`
	Headers           map[string]string
	Exchange, Size    int
	Offset            int64
}

type messagePage struct {
	Messages []listedMessage
	Next     string
	More     bool
	Gaps     []struct{ Dropped int }
}

func (page messagePage) payloads() (all []string) {
	for _, m := range page.Messages {
		all = append(all, m.Payload)
	}
	return all
}

func get[T any](p port, path string) (doc T) {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.expect(nobody, "GET "+path, "", 200, "")), &doc))
	return doc
}

func numbers(from, to int) (all []string) {
	for n := from; n <= to; n++ {
		all = append(all, fmt.Sprint(n))
	}
	return all
}

func reversed(all []string) []string {
	all = slices.Clone(all)
	slices.Reverse(all)
	return all
}

// sealFirstExchange makes later messages go to a second Exchange.
func (p port) sealFirstExchange() {
	p.t.Helper()
	p.expect(nobody, "POST /api/queues/q/exchanges", "", 204, "")
	p.expect(nobody, "DELETE /api/queues/q/exchanges/1", "", 204, "")
	testkit.Eventually(p.t, "the first Exchange is sealed", func() bool {
		return strings.Contains(p.expect(nobody, "GET /api/queues/q", "", 200, ""), `"sealed"`)
	})
}

func TestAPublishedMessageIsReadBackWhole(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		text := "<script>\x00\"" + strings.Repeat("é€", 20000) // The pieces of its JSON end inside characters.
		binary := bytes.Repeat([]byte{0xff, 0}, 40000)
		p.expect(nobody, "POST "+messages+"?key=eu%3B1", text, 201, `{"exchange":1,"offset":1,"time":"`,
			"Roq-Header-TraceParent", "00-é", "Roq-TTL", "1h", "Content-Type", "text/html")
		unknownLength := io.MultiReader(bytes.NewReader(binary))
		if reply := p.send(nobody, "POST "+messages, unknownLength); reply.StatusCode != http.StatusCreated {
			t.Errorf("a chunked body gets %s", reply.Status)
		}
		p.expect(nobody, "POST "+messages+"?key=empty", "", 201, `"offset":3`)

		want := []listedMessage{
			{Key: "eu;1", Payload: text, Size: len(text), TTL: "1h", Headers: map[string]string{"traceparent": "00-é"}, Exchange: 1, Offset: 1},
			{PayloadBase64: binary, Size: len(binary), Exchange: 1, Offset: 2},
			{Key: "empty", Exchange: 1, Offset: 3},
		}
		if page := get[messagePage](p, messages); !reflect.DeepEqual(page.Messages, want) || page.More {
			t.Errorf("the page is %.40v", page)
		}
		if got := get[listedMessage](p, messages+"/1:1"); !reflect.DeepEqual(got, want[0]) {
			t.Errorf("the first message is %.40v", got)
		}
		want[0].Payload, want[1].PayloadBase64 = text[:4095], binary[:4096]
		slices.Reverse(want)
		if page := get[messagePage](p, messages+"/newest"); !reflect.DeepEqual(page.Messages, want) || page.Next != "" {
			t.Errorf("the newest are %.40v", page)
		}

		reply := p.send(nobody, "GET "+messages+"/1:1/payload", nil)
		payload, err := io.ReadAll(reply.Body)
		must(t, err)
		if h := reply.Header; string(payload) != text || h.Get("Content-Type") != "application/octet-stream" || h.Get("X-Content-Type-Options") != "nosniff" ||
			!strings.HasPrefix(h.Get("Content-Disposition"), "attachment;") || !strings.HasPrefix(h.Get("Content-Security-Policy"), "sandbox;") {
			t.Errorf("the payload has %d bytes, and comes with %v", len(payload), h)
		}

		p.expect(nobody, "POST "+messages, "later", 201, `{"exchange":1,"duplicate":false}`, "Roq-Delay", "3s")
		published := time.Now()
		p.expect(nobody, "GET "+messages+"/1:4", "", 404, "")
		if event := p.stream(nobody, "/api/queues/q/stream").next(); event.message.Payload != "later" || time.Since(published) < 2900*time.Millisecond {
			t.Errorf("after %v the stream has %+v", time.Since(published), event)
		}
	})
}

func TestBadRequestsForMessagesNameTheirCause(t *testing.T) {
	t.Parallel()
	const most = 64 << 10
	options := testkit.Options{Configure: func(_ int, o *settings.Options) { o.MaxMessage = most }}
	testkit.Simulate(t, options, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{"max_bytes":65536,"when_full":"refuse"}}`, 201, "")
		p.expect(nobody, "POST /api/queues", `{"name":"t"}`, 201, "")
		var tooMany []string
		for _, n := range numbers(1, 65) {
			tooMany = append(tooMany, "Roq-Header-"+n, "")
		}
		for _, c := range []struct {
			request, body string
			status        int
			part          string
			headers       []string
		}{
			{"POST " + messages + "?kye=a", "", 400, "no parameter of this request, which takes key", nil},
			{"POST " + messages + "?key=a&key=b", "", 400, "key is given 2 times", nil},
			{"POST " + messages + "?key=a;b", "", 400, "semicolon", nil},
			{"POST " + messages + "?key=" + strings.Repeat("k", 32<<10+1), "", 413, "32768", nil},
			{"POST " + messages, strings.Repeat("x", most+1), 413, "65536 bytes", nil},
			{"POST " + messages, "", 400, "Roq-Dealy: it is not known", []string{"Roq-Dealy", "1s"}},
			{"POST " + messages, "", 400, "Roq-Delay", []string{"Roq-Delay", "10"}},
			{"POST " + messages, "", 400, "delay", []string{"Roq-Delay", "400d"}},
			{"POST " + messages, "", 400, "Roq-TTL: want a duration above 0", []string{"Roq-TTL", "0"}},
			{"POST " + messages, "", 400, "only one value", []string{"Roq-Header-a", "1", "Roq-Header-A", "2"}},
			{"POST " + messages, "", 400, "Idempotency-Key", []string{"Idempotency-Key", "1"}},
			{"POST " + messages, "", 400, "64", tooMany},
			{"POST /api/queues/absent/messages", "", 404, "does not exist", nil},
			{"POST /api/queues/t/messages", "", 400, "durable", []string{"Roq-Delay", "1s"}},
			{"POST /api/queues/t/messages", "", 201, `{"exchange":1,"duplicate":false}`, nil},
			{"GET /api/queues/t/messages", "", 400, "durable", nil},
			{"GET /api/queues/t/messages?from=now", "", 400, "durable", nil},
			{"GET /api/queues/t/messages/newest", "", 400, "durable", nil},
			{"GET /api/queues/t/messages/1:1", "", 400, "durable", nil},
			{"GET /api/queues/t/stream?from=start", "", 400, "durable", nil},
			{"GET /api/queues/t/subscribers", "", 400, "durable", nil},
			{"GET " + messages + "?limit=1001", "", 400, "from 1 to 1000", nil},
			{"GET " + messages + "?from=x/y", "", 400, "not a subscriber's position", nil},
			{"GET " + messages + "?from=other/1", "", 400, "another queue", nil},
			{"GET " + messages + "?match=a*", "", 400, "a*", nil},
			{"GET " + messages + "/newest?before=7", "", 400, "EXCHANGE:OFFSET", nil},
			{"GET " + messages + "/7", "", 400, "EXCHANGE:OFFSET", nil},
			{"GET " + messages + "/1:1", "", 404, "", nil},
			{"GET /api/queues/q/stream?nmae=me", "", 400, "no parameter", nil},
			{"POST /api/queues/q/purge", "", 400, "give either", nil},
			{"POST /api/queues/q/purge", `{"before":"start"}`, 400, "give a time", nil},
			{"POST /api/queues/q/purge", `{"before":"0001-01-01"}`, 400, "give a time", nil},
			{"POST /api/queues/q/purge?id=other", `{"all":true}`, 409, "created anew", nil},
			{"POST " + messages, strings.Repeat("x", most), 201, `"offset":1,`, tooMany[2:]},
		} {
			p.expect(nobody, c.request, c.body, c.status, c.part, c.headers...)
		}
		unknownLength := io.MultiReader(bytes.NewReader(make([]byte, most+1)))
		if reply := p.send(nobody, "POST "+messages, unknownLength); reply.StatusCode != http.StatusRequestEntityTooLarge {
			t.Errorf("a chunked body over the limit gets %s", reply.Status)
		}
		testkit.Eventually(t, "the queue is full", func() bool { return get[client.Queue](p, "/api/queues/q").Health == client.HealthFull })
		p.expect(nobody, "POST "+messages, "", 507, "64KiB")
		p.end("POST /api/queues/q/stop")
		p.expect(nobody, "POST "+messages, "", 409, "stopped")
	})
}

func TestPagesLeadThroughAllExchangesInBothDirections(t *testing.T) {
	simulate(t, 3, func(t *testing.T, p port) {
		p.publish("eu.1.paid", "rare")
		p.publish("us.1", numbers(1, 50)...)
		p.sealFirstExchange()
		p.publish("us.2", numbers(51, 60)...)
		p.publish("eu.2.sent", "last")
		all := slices.Concat([]string{"rare"}, numbers(1, 60), []string{"last"})

		var forwards, backwards []string
		page := messagePage{More: true}
		for turn := 0; page.More; turn++ {
			if turn == 2 {
				p.Node(0).Stop() // A position holds under another leader.
			}
			page = get[messagePage](p, messages+"?limit=9&from="+url.QueryEscape(page.Next))
			forwards = append(forwards, page.payloads()...)
		}
		p.Node(0).Start()
		for older, first := (messagePage{}), true; first || older.Next != ""; first = false {
			older = get[messagePage](p, messages+"/newest?limit=9&before="+older.Next)
			backwards = append(backwards, older.payloads()...)
		}
		if !slices.Equal(backwards, reversed(all)) || !slices.Equal(slices.Sorted(slices.Values(forwards)), slices.Sorted(slices.Values(all))) {
			t.Errorf("forwards the pages have %v, and backwards %v", forwards, backwards)
		}
		for query, want := range map[string][]string{
			"/newest?match=eu.*.paid":              {"rare"},
			"/newest?match=eu.*.paid&prefix=eu.2.": {"last", "rare"},
			"/newest?prefix=none":                  nil,
			"?match=eu.*.sent":                     {"last"},
			"?from=now":                            nil,
		} {
			if got := get[messagePage](p, messages+query); !slices.Equal(got.payloads(), want) || got.More {
				t.Errorf("%s has %v, want %v", query, got, want)
			}
		}

		p.publish("us.3", "unread", "unread")
		p.expect(nobody, "POST /api/queues/q/purge", `{"before":"1h"}`, 200, `{"messages":0,`)
		p.expect(nobody, "POST /api/queues/q/purge", `{"all":true}`, 200, `{"messages":64,`)
		p.publish("us.3", "new")
		page = get[messagePage](p, messages+"?from="+url.QueryEscape(page.Next))
		if !slices.Equal(page.payloads(), []string{"new"}) || len(page.Gaps) != 1 || page.Gaps[0].Dropped != 2 {
			t.Errorf("after a purge, the last position leads to %+v", page)
		}
		if page = get[messagePage](p, messages+"/newest"); !slices.Equal(page.payloads(), []string{"new"}) || page.Next != "" {
			t.Errorf("after a purge, the newest are %+v", page)
		}
	})
}

func TestAPageOfLargeMessagesEndsEarly(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		p.publish("large", slices.Repeat([]string{strings.Repeat("x", 2<<20)}, 3)...)
		if text := p.expect(nobody, "GET "+messages, "", 200, `"more":true`); strings.Count(text, `"offset"`) != 2 {
			t.Errorf("the page has %d bytes", len(text))
		}
	})
}

// event is a server-sent event.
type event struct {
	kind, id, data string
	message        listedMessage
}

type eventReader struct {
	t     *testing.T
	body  io.Closer
	lines *bufio.Reader
	// id is the last that was sent, with an event or without.
	id string
}

func (p port) stream(as testkit.User, path string, headers ...string) *eventReader {
	p.t.Helper()
	reply := p.send(as, "GET "+path, nil, headers...)
	if reply.StatusCode != http.StatusOK {
		p.t.Fatalf("%s: %s", path, reply.Status)
	}
	return &eventReader{t: p.t, body: reply.Body, lines: bufio.NewReader(reply.Body)}
}

func (r *eventReader) next() event {
	r.t.Helper()
	e := event{kind: "message"}
	for {
		line, err := r.lines.ReadString('\n')
		must(r.t, err)
		switch name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case name == "event":
			e.kind = value
		case name == "id":
			r.id = value
		case name == "data":
			e.data = value
			must(r.t, json.Unmarshal([]byte(value), &e.message))
		case line == "\n" && e.data != "":
			e.id = r.id
			return e
		}
	}
}

func TestAStreamResumesAndEndsWithItsQueue(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		p.publish("eu.1", "a\n\ndata: forged", "b")
		p.publish("us.1", "other")
		stream := p.stream(nobody, "/api/queues/q/stream?from=start&match=eu.*")
		first := stream.next()
		must(t, stream.body.Close())

		stream = p.stream(nobody, "/api/queues/q/stream?from=start&match=eu.*", "Last-Event-ID", first.id)
		second := stream.next()
		time.Sleep(2 * time.Minute) // This is past the server's limits on an ordinary request.
		p.publish("eu.2", "c")
		if got := []string{first.message.Payload, second.message.Payload, stream.next().message.Payload}; !slices.Equal(got, []string{"a\n\ndata: forged", "b", "c"}) {
			t.Errorf("the streams have %q", got)
		}
		p.expect(nobody, "DELETE /api/queues/q", "", 204, "")
		last := stream.next()
		for last.kind == "gap" {
			last = stream.next()
		}
		if last.kind != "failure" || !strings.Contains(last.data, "does not exist") {
			t.Errorf("the stream of a removed queue has %+v", last)
		}
	})
}

func TestStreamsOfATransientQueueAreBounded(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{}, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(nobody, "POST /api/queues", `{"name":"q"}`, 201, "")
		preview := p.stream(nobody, "/api/queues/q/stream?preview=true&prefix=many")
		p.publish("many", slices.Repeat([]string{strings.Repeat("x", 5000)}, 70)...)
		for range 50 {
			if m := preview.next().message; len(m.Payload) != 4096 || m.Size != 5000 {
				t.Fatalf("the preview has %.20v", m)
			}
		}
		if e := preview.next(); e.kind != "gap" || e.data != `{"dropped":20}` {
			t.Errorf("after 50 messages, the preview has %.80v", e)
		}
		must(t, preview.body.Close())

		awaitSubscribers := func(want int) {
			testkit.Eventually(t, "the subscribers are counted", func() bool { return get[client.QueueStats](p, "/api/queues/q/stats").Subscribers == want })
		}
		awaitSubscribers(0)
		p.stream(nobody, "/api/queues/q/stream") // It is never read.
		awaitSubscribers(1)
		p.publish("large", slices.Repeat([]string{strings.Repeat("x", 256<<10)}, 24)...)
		awaitSubscribers(0)

		for range 64 {
			p.stream(nobody, "/api/queues/q/stream")
		}
		p.expect(nobody, "GET /api/queues/q/stream", "", 503, "64 streams")
	})
}

func TestANamedSubscriberIsListedAndSteered(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		const subscribers = "/api/queues/q/subscribers"
		p.expect(nobody, "GET "+subscribers, "", 200, "[]")
		p.publish("key", "a", "b")
		sub, err := p.Client().SubscribeWith(t.Context(), client.SubscriberConfig{Queue: "q", Name: "audit"})
		must(t, err)
		must(t, sub.Close())
		p.publish("key", "c")
		p.expect(nobody, "GET "+subscribers, "", 200, `[{"name":"audit","lag":1,"attached":false}]`)
		p.expect(nobody, "POST "+subscribers+"/audit/rewind", `{"to":"start"}`, 200, `{"trimmed":false}`)
		p.expect(nobody, "GET "+subscribers, "", 200, `"lag":3`)
		afterOne := get[messagePage](p, messages+"?limit=1").Next
		p.expect(nobody, "POST "+subscribers+"/audit/rewind", `{"to":"`+afterOne+`"}`, 200, "")
		p.expect(nobody, "GET "+subscribers, "", 200, `"lag":2`)
		p.expect(nobody, "POST "+subscribers+"/audit/rewind", "", 400, "give start")
		p.expect(nobody, "DELETE "+subscribers+"/audit", "", 204, "")
		p.expect(nobody, "DELETE "+subscribers+"/audit", "", 404, "audit")
	})
}

func TestAConditionalChangeNoticesAnother(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, p port) {
		const queue = "/api/queues/q"
		old := get[client.Queue](p, queue).ID
		rules := func(id, was string) string { return queue + "/rules?" + url.Values{"id": {id}, "was": {was}}.Encode() }
		p.expect(nobody, "PUT "+rules(old, "null"), `{"max":3}`, 204, "")
		p.expect(nobody, "PUT "+rules(old, "null"), `{"max":4}`, 409, "")
		p.expect(nobody, "DELETE "+rules(old, `{"name":"default","max":4}`), "", 409, "")
		p.expect(nobody, "DELETE "+rules(old, `{"name":"default","max":3}`), "", 204, "")
		p.expect(nobody, "PUT "+rules(old, ""), `{"max":4}`, 400, "give both")
		p.expect(nobody, "PUT "+rules(old, `{"most":3}`), `{"max":4}`, 400, "most")

		p.expect(nobody, "DELETE "+queue+"?id="+old, "", 204, "")
		p.expect(nobody, "POST /api/queues", `{"name":"q"}`, 201, "")
		p.expect(nobody, "PUT "+rules(old, "null"), `{"max":4}`, 409, "")
		p.expect(nobody, "DELETE "+queue+"?id="+old, "", 409, "")
		p.expect(nobody, "DELETE "+queue+"?id=", "", 400, "id is empty")
		p.expect(nobody, "DELETE "+queue+"?ID="+old, "", 400, "no parameter")
		p.expect(nobody, "GET "+queue, "", 200, "")
	})
}
