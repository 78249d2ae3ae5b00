package web_test

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

// end stops or removes a queue in a simulated cluster, and waits until the shared publisher has seen its connection
// end. A message that is written before that is rightly in doubt.
func (p port) end(request string) {
	p.t.Helper()
	p.expect(nobody, request, "", 204, "")
	synctest.Wait()
}

func TestRequestsShareAPublisherThatFollowsItsQueue(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		publishers := func() int {
			var ids []string
			for _, m := range get[struct{ Messages []struct{ Publisher string } }](p, messages).Messages {
				ids = append(ids, m.Publisher)
			}
			return len(slices.Compact(ids))
		}
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() { p.expect(nobody, "POST "+messages, "a", 201, `"offset"`) })
		}
		requests.Wait()
		time.Sleep(time.Minute)
		p.expect(nobody, "POST "+messages, "b", 201, `"offset":21`)
		if n := publishers(); n != 2 {
			t.Errorf("two bursts had %d publishers", n)
		}
		p.end("DELETE /api/queues/q")
		p.expect(nobody, "POST /api/queues", `{"name":"q","storage":{},"keyed":{}}`, 201, "")
		p.expect(nobody, "POST "+messages, "c", 201, `"offset":1,`, "Idempotency-Key", "1")
		p.end("POST /api/queues/q/stop")
		p.expect(nobody, "POST "+messages, "refused", 409, "stopped")
		p.expect(nobody, "POST /api/queues/q/start", "", 204, "")
		p.expect(nobody, "POST "+messages, "d", 201, `"offset":2,`)
		p.end("DELETE /api/queues/q")
		p.expect(nobody, "POST "+messages, "refused", 404, "does not exist")
	})
}

func TestAMessageThatIsNotInDoubtNeverArrives(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 2}, func(t *testing.T, cluster *testkit.Cluster) {
		p, home := port{cluster, t, cluster.Node(0).URL()}, cluster.Node(1)
		p.expect(nobody, "POST /api/queues", fmt.Sprintf(`{"name":"q","storage":{"replicas":1},"host":%q}`, home.Name()), 201, "")
		p.expect(nobody, "POST "+messages, "a", 201, "")
		home.Kill()
		time.Sleep(time.Second)
		p.expect(nobody, "POST "+messages, "refused", 503, "")
		home.Start()
		p.expect(nobody, "POST "+messages, "b", 201, `"offset":2,`)
	})
}

func TestASharedPublisherFollowsItsUsersRights(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Secure: true}, func(t *testing.T, cluster *testkit.Cluster) {
		p := port{cluster, t, cluster.Node(0).URL()}
		p.expect(p.Admin(), "POST /api/queues", `{"name":"q","storage":{}}`, 201, "")
		q := []string{"q"}
		ann := p.AddUser("ann", client.Rights{Publish: q})
		p.expect(ann, "POST "+messages, "a", 201, "")
		p.expect(p.AddUser("bob", client.Rights{Subscribe: q}), "POST "+messages, "refused", 403, "bob")
		must(t, p.Client().SetUser(t.Context(), "ann", client.Rights{Subscribe: q}))
		synctest.Wait() // The publisher sees its connection end.
		p.expect(ann, "POST "+messages, "refused", 403, "ann")
		must(t, p.Client().SetUser(t.Context(), "ann", client.Rights{Publish: q}))
		p.expect(ann, "POST "+messages, "b", 201, `"offset":2,`)
	})
}

func TestABatchIsPublishedUpToItsFirstBadLine(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		const batch = "POST /api/queues/k/batch"
		p.expect(nobody, "POST /api/queues", `{"name":"k","storage":{},"keyed":{}}`, 201, "")
		lines := "\ufeff" + `{"key":"a","payload":"1","id":"x"}` + "\r\n\n" + `{"payload":"2","headers":{"h":"own"}}` + "\n" + `{"key":"a","payload":"1","id":"x"}`
		p.expect(nobody, batch+"?key=usual", lines, 201, `{"published":3,"duplicates":1}`, "Roq-Header-H", "usual")
		text := p.expect(nobody, batch, `{"key":"a","payload":"3"}`+"\n\n"+`{"key":null}`+"\n"+`{"key":"a","payload":"never"}`, 400, `"published":1}`)
		if !strings.Contains(text, `line 3: \"key\" is null`) {
			t.Errorf("a bad line gets %s", text)
		}
		p.expect(nobody, batch, "[]", 400, `"published":0}`)
		p.expect(nobody, batch, "", 201, `"published":0`)
		p.expect(nobody, batch, "", 400, "needs its own", "Idempotency-Key", "1")
		p.expect(nobody, "POST /api/queues/q/batch", `{"key":"a","payload":"1","id":"x"}`, 400, "keyed")
		page := get[messagePage](p, "/api/queues/k/messages")
		if !slices.Equal(page.payloads(), numbers(1, 3)) || page.Messages[1].Key != "usual" ||
			page.Messages[0].Headers["h"] != "usual" || page.Messages[1].Headers["h"] != "own" {
			t.Errorf("the queue has %+v", page)
		}

		p.expect(nobody, "POST /api/queues", `{"name":"small","storage":{"max_bytes":65536,"when_full":"refuse"}}`, 201, "")
		large := `{"key":"a","payload":"` + strings.Repeat("x", 65536) + `"}`
		p.expect(nobody, "POST /api/queues/small/batch", large, 201, "")
		p.expect(nobody, "POST /api/queues/small/batch", large, 507, `"published":0}`)
	})
}

func TestABatchTakesWhatTheAPIHasWritten(t *testing.T) {
	simulate(t, 1, func(t *testing.T, p port) {
		const batch = "POST /api/queues/copy/batch"
		p.expect(nobody, "POST /api/queues", `{"name":"copy","storage":{}}`, 201, "")
		large := "x" + strings.Repeat("é", 3000)
		p.expect(nobody, "POST "+messages, large, 201, "")
		first := func(path string) string {
			return string(get[struct{ Messages []json.RawMessage }](p, path).Messages[0])
		}
		p.expect(nobody, batch, first(messages), 201, `"published":1`)
		p.expect(nobody, batch, first(messages+"/newest"), 400, "a preview, with 4095 of its payload's 6001 bytes")
		p.expect(nobody, batch, `{"payload":"edited, and no key","size":6001}`, 201, `"published":1`)
		page := get[messagePage](p, "/api/queues/copy/messages")
		if !slices.Equal(page.payloads(), []string{large, "edited, and no key"}) || page.Messages[0].Key+page.Messages[1].Key != "" {
			t.Errorf("the queue has %.40q", page.payloads())
		}
	})
}

func TestANamedStreamCountsOnlyWhatItsReaderConfirms(t *testing.T) {
	simulate(t, 2, func(t *testing.T, p port) {
		const named, commit = "/api/queues/q/stream?name=audit&from=start", "POST /api/queues/q/subscribers/audit/commit"
		expect := func(stream *eventReader, want string) (id string) {
			t.Helper()
			e := stream.next()
			if e.message.Payload != want {
				t.Fatalf("the stream has %+v, want %q", e, want)
			}
			return e.id
		}
		p.publish("k", "a", "b", "c")
		stream := p.stream(nobody, named)
		afterA := expect(stream, "a")
		afterB := expect(stream, "b")
		p.expect(nobody, commit, `{"position":"`+afterB+`"}`, 409, "close the stream")

		// The first reader has vanished, and its connection is still open.
		other := p.on(p.Node(0))
		stream = other.stream(nobody, named)
		expect(stream, "a")
		_, err := io.Copy(io.Discard, stream.lines)
		must(t, err)
		for _, headers := range [][]string{{"Last-Event-ID", afterA}, nil} {
			stream = p.stream(nobody, named, headers...)
			expect(stream, "b")
			must(t, stream.body.Close())
		}
		other.expect(nobody, commit, `{"position":"`+afterB+`"}`, 204, "")
		other.expect(nobody, commit, `{"position":"`+afterA+`"}`, 204, "") // It comes late, and moves nothing back.
		p.expect(nobody, "GET /api/queues/q/subscribers", "", 200, `"lag":1`)
		stream = p.stream(nobody, named)
		afterC := expect(stream, "c")
		expect(p.stream(nobody, "/api/queues/q/stream?name=new&from="+afterA), "b")

		// A word from before a rewind or a removal does not undo it.
		p.expect(nobody, "POST /api/queues/q/subscribers/audit/rewind", `{"to":"start"}`, 200, "")
		_, err = io.Copy(io.Discard, stream.lines)
		must(t, err)
		p.expect(nobody, commit, `{"position":"`+afterC+`"}`, 204, "")
		expect(p.stream(nobody, named, "Last-Event-ID", afterC), "a")
		p.expect(nobody, "DELETE /api/queues/q/subscribers/audit", "", 204, "")
		p.expect(nobody, "GET "+named, "", 404, "audit", "Last-Event-ID", afterC)

		p.expect(nobody, commit, "", 400, "not the id of an event")
		p.expect(nobody, "POST /api/queues/q/subscribers/new/commit", `{"position":"`+afterC+`"}`, 404, "not taken under this one")
		p.expect(nobody, "GET "+named+"&preview=true", "", 400, "cannot be a preview")
		p.expect(nobody, "GET /api/queues/q/stream?name=", "", 400, "name is empty")
	})
}
