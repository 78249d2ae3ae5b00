package gateway_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// hello opens a link that needs no pings.
func (r rig) hello() socket { return r.helloWith(`{"version":1,"timeout_ms":600000}`) }

func (r rig) helloWith(document string) socket {
	r.t.Helper()
	s := r.dial(zmtp.Dealer)
	s.send("HELLO", document)
	s.expect("WELCOME", `*"max_payload":1048576`)
	return s
}

func (s socket) expectFailure(tag, code string) {
	s.t.Helper()
	s.expect("FAILED", tag, `*"code":"`+code+`"`)
}

// receipts returns the next n elements of RECEIPTS, and skips the PONGs of a gateway that is held up.
func (s socket) receipts(n int) (all []string) {
	s.t.Helper()
	for len(all) < n {
		frames := s.receive()
		if frames[0] == "PONG" {
			continue
		}
		var elements []json.RawMessage
		s.must(json.Unmarshal([]byte(frames[1]), &elements))
		for _, element := range elements {
			all = append(all, string(element))
		}
	}
	return all
}

func (s socket) field(document, name string) string {
	s.t.Helper()
	var fields map[string]any
	s.must(json.Unmarshal([]byte(document), &fields))
	return fmt.Sprint(fields[name])
}

func (s socket) createKeyed(name string) {
	s.t.Helper()
	s.send("CREATE-QUEUE", "c", `{"name":"`+name+`","keyed":{"keep_last":true},"if_not_exists":true}`)
	s.expect("OK", "c", `*"name":"`+name+`"`)
}

func TestEachSendGetsItsReceiptInTurnAndABadOneFailsAlone(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.transient("t")
		s := r.hello()
		s.createKeyed("k")
		cases := []struct {
			want   string
			frames []string
		}{
			{"[1,1,", []string{"k/a", "1"}},
			{"[1,2,", []string{"k/a", "2", `{"id":"x","headers":{"Trace":"é"},"ttl_ms":60000}`}},
			{",1]", []string{"k/a", "3", `{"id":"x"}`}},
			{"[1,0,0,0]", []string{"k/a", "4", `{"delay_ms":3600000}`}},
			{"[1,0,0,0]", []string{"t/a", "5"}},
			{`"not-keyed"`, []string{"t/a", "6", `{"id":"x"}`}},
			{`"transient"`, []string{"t/a", "7", `{"ttl_ms":5}`}},
			{`"no-queue"`, []string{"typo/a", "8"}},
			{`"malformed"`, []string{"k/a", "9", `{"headers":{"a b":"c"}}`}},
			{`"malformed"`, []string{"k/a", "9", `{"delay_ms":-1}`}},
			{`"malformed"`, []string{"k/a", "9", `{"dealy_ms":1}`}},
			{`"malformed"`, []string{"k"}},
			{`"malformed"`, nil},
			{`"too-large"`, []string{"k/a", strings.Repeat("x", maxMessage+1)}},
			{`"too-large"`, []string{"k/a", strings.Repeat("x", 2*maxMessage)}},
			{"[1,3,", []string{"k/b", "10"}},
			{"[1,0,0,0]", []string{"t/a", "11"}},
		}
		watcher := r.hello()
		watcher.send("SUBSCRIBE", "s", `{"queue":"t"}`)
		watcher.expect("OK", "s", `{"durable":false}`)
		for _, c := range cases {
			s.send(append([]string{"SEND"}, c.frames...)...)
		}
		for i, got := range s.receipts(len(cases)) {
			if !strings.Contains(got, cases[i].want) || strings.Contains(got, "in_doubt") {
				t.Errorf("%.40q got %s, want %s", cases[i].frames, got, cases[i].want)
			}
		}
		watcher.expect("MSG", "s", "a", "5", `{"exchange":1}`)
		watcher.expect("MSG", "s", "a", "11", `{"exchange":1}`)

		s.send("GET", "g", "k/a")
		s.expect("OK", "g", `*"id":"x","headers":{"trace":"é"}`, "2")
		s.send("FORGET", "f", "k/a")
		s.expect("OK", "f", "{}")
		s.send("GET", "g", "k/a")
		s.expectFailure("g", "no-message")
	})
}

func TestARequestAfterHelloFailsWithItsCode(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.transient("t")
		r.durable("d")
		s := r.hello()
		s.send("CREATE-GROUP", "x", `{"queue":"d","group":"g","settings":{"max_attempts":3}}`)
		s.expect("OK", "x", "{}")
		for _, c := range [][]string{
			{"malformed", "PUB", "d/k", "p"},
			{"malformed", "STATS", `{"queue":"d"} 1`},
			{"malformed", "SUBSCRIBE", `{"queue":"d","patterns":["a.>.b"]}`},
			{"malformed", "SUBSCRIBE", `{"queue":"d","from":"soon"}`},
			{"malformed", "SUBSCRIBE", `{"queue":"d","resume":"1@"}`},
			{"malformed", "WORK", `{"queue":"d","group":"a b"}`},
			{"malformed", "WORK", `{"queue":"t","group":"a b"}`},
			{"malformed", "CALL", "t/k", "p", `{"headers":{"":""}}`},
			{"no-queue", "SUBSCRIBE", `{"queue":"typo"}`},
			{"no-queue", "SUBSCRIBE", `{"queue":"d","resume":"another/1/1:5"}`},
			{"no-queue", "WORK", `{"queue":"typo","group":"g"}`},
			{"no-queue", "KPIS", `{"queue":"typo"}`},
			{"no-queue", "STATS", `{"queue":"typo"}`},
			{"no-queue", "GET", "typo/k"},
			{"no-queue", "CALL", "typo/k", "p"},
			{"no-group", "WORK", `{"queue":"d","group":"new","no_create":true}`},
			{"no-worker", "CALL", "t/k", "p"},
			{"transient", "SUBSCRIBE", `{"queue":"t","name":"n"}`},
			{"transient", "SUBSCRIBE", `{"queue":"t","from":"start"}`},
			{"transient", "CREATE-GROUP", `{"queue":"t","group":"g"}`},
			{"not-keyed", "GET", "d/k"},
			{"exists", "CREATE-QUEUE", `{"name":"d"}`},
			{"exists", "CREATE-QUEUE", `{"name":"d","if_not_exists":true}`},
			{"conflict", "CREATE-GROUP", `{"queue":"d","group":"g","settings":{"max_attempts":4}}`},
			{"job-lost", "ACK"},
			{"displaced", "COMMIT", `{"subscription":"gone"}`},
		} {
			s.send(append([]string{c[1], "x"}, c[2:]...)...)
			s.expectFailure("x", c[0])
		}
		s.send("CALL", "x", "d/k", "p", `{"timeout_ms":500}`)
		s.expect("FAILED", "x", `*"in_doubt":true`)
		r.must(r.Client().StopQueue(r.t.Context(), "d"))
		synctest.Wait() // The gateway's client hears of the stop.
		for _, request := range [][]string{{"SUBSCRIBE", "x", `{"queue":"d"}`}, {"SUBSCRIBE", "x", `{"queue":"d","name":"n"}`}, {"WORK", "x", `{"queue":"d","group":"g"}`}} {
			s.send(request...)
			s.expectFailure("x", "unavailable")
		}

		bad := r.dial(zmtp.Dealer)
		bad.send("HELLO", `{}`)
		bad.expectFailure("", "malformed")
	})
}

func TestALibraryWorksAndCallsWithHeaders(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("d")
		worker, caller := r.hello(), r.hello()
		worker.send("WORK", "w", `{"queue":"d","group":"g","settings":{"ack_timeout_ms":2000}}`)
		worker.expect("OK", "w", "{}")
		worker.expect("GROUP", "w", `*"ack_timeout_ms":2000`)
		worker.expect("VALUES", "w")
		caller.send("CALL", "c", "d/k", "12", `{"headers":{"a":"b"}}`)
		info := worker.expect("JOB", "w", "k", "12", `*"attempt":1,"ack_timeout_ms":2000,"wants_result":true,"exchange":1,"offset":1`)[4]
		id := worker.field(info, "job")
		worker.expectFailure(id, "job-lost")
		worker.send("ACK", id, "late")
		worker.expectFailure(id, "job-lost")
		info = worker.expect("JOB", "w", "k", "12", `*"headers":{"a":"b"}`)[4]
		worker.send("ACK", worker.field(info, "job"), "144")
		caller.expect("OK", "c", "{}", "144")
		worker.send("STOP")
		worker.expect("STOPPED", "w")

		caller.send("STATS", "s", `{"queue":"d"}`)
		caller.expect("OK", "s", `*"exchanges"`)
		caller.send("KPIS", "k", `{"queue":"d"}`)
		caller.expect("OK", "k", "{}")
		caller.expect("KPI", "k", `*"queue":"d"`)
	})
}

func TestASilentLibraryLosesItsJobAndOneThatPingsDoesNot(t *testing.T) {
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("d")
		r.publish("d/k")
		work := func(s socket) {
			s.send("WORK", "w", `{"queue":"d","group":"g","settings":{"ack_timeout_ms":600000}}`)
			s.expect("OK", "w", "{}")
			s.expect("GROUP", "w", "*")
			s.expect("VALUES", "w")
		}
		first := r.helloWith(`{"version":1}`)
		work(first)
		first.expect("JOB", "w", "k", "d/k", `*"attempt":1`)
		second := r.hello()
		work(second)
		for range 15 {
			time.Sleep(2 * time.Second)
			first.send("PING")
			first.expect("PONG")
		}
		second.expect("JOB", "w", "k", "d/k", `*"attempt":2`)
		if _, err := first.conn.Receive(maxMessage); err == nil {
			t.Fatal("the silent link is still open")
		}
	})
}

func TestALibraryThatIsHeldBackHearsPongsAndAShutdownEndsWithBye(t *testing.T) {
	simulate(t, 2, func(t *testing.T, r rig) {
		r.durable("d")
		s := r.helloWith(`{"version":1}`)
		r.Node(0).Freeze()
		s.send("SEND", "d/k", "p")
		for range 8 {
			s.expect("PONG")
		}
		r.Node(0).Thaw()
		if got := s.receipts(1)[0]; !strings.HasPrefix(got, "[1,1,") {
			t.Fatalf("got %s", got)
		}
		s.send("SUBSCRIBE", "s", `{"queue":"d"}`)
		s.expect("OK", "s", "*")
		r.node.Stop()
		s.expect("BYE")
	})
}

func TestALibraryNeedsTheRightsOfTheAdminPort(t *testing.T) {
	simulateSecured(t, func(t *testing.T, r rig) {
		r.hello().createKeyed("q")
		r.durable("out")
		all := []string{"*"}
		users := map[string]socket{}
		for name, rights := range map[string]client.Rights{
			"publish": {Publish: []string{"q"}}, "subscribe": {Subscribe: all}, "observe": {Observe: all}, "create": {Admin: []string{"new"}},
		} {
			users[name] = r.as(r.AddUser(name, rights)).hello()
		}
		for _, c := range [][]string{
			{"publish", "FORGET", "q/k"},
			{"publish", "CALL", "q/k", "p", `{"timeout_ms":100}`},
			{"subscribe", "GET", "q/k"},
			{"subscribe", "SUBSCRIBE", `{"queue":"q","name":"n"}`},
			{"subscribe", "CREATE-GROUP", `{"queue":"q","group":"g"}`},
			{"nobody", "CREATE-GROUP", `{"queue":"q","group":"h","settings":{"results":"out"}}`},
			{"nobody", "WORK", `{"queue":"q","group":"h","settings":{"dead_to":"out"}}`},
			{"create", "CREATE-QUEUE", `{"name":"new"}`},
			{"nobody", "CREATE-QUEUE", `{"name":"q","keyed":{},"if_not_exists":true}`},
			{"observe", "STATS", `{"queue":"q"}`},
			{"observe", "KPIS", `{"queue":"q"}`},
		} {
			for name, s := range users {
				s.send(append([]string{c[1], "x"}, c[2:]...)...)
				got := s.receive()
				if strings.Contains(got[2], `"code":"refused"`) == (name == c[0]) {
					t.Errorf("%q by a user who may %s got %q", c[1:], name, got)
				}
			}
		}
		users["subscribe"].send("SEND", "q/k", "p")
		users["subscribe"].expect("RECEIPTS", `*"refused"`)
		if queue, err := r.Client().Queue(t.Context(), "q"); err != nil || len(queue.Groups) != 1 {
			t.Errorf("got the groups %v, %v", queue.Groups, err)
		}
		testkit.Eventually(t, "the log names the user", func() bool { return strings.Contains(r.node.Log(), `user=create command="create queue" target=new`) })
	})
}
