package gateway_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestPipelinedPubsAreAnsweredInOrder(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("q")
		d := r.dial(zmtp.Dealer)
		const count = 10000
		for n := range count {
			d.send("PUB", strconv.Itoa(n), "q/k", "x")
		}
		d.send("", "PUB", "lost", "nowhere/k", "x")
		d.send("PUB", "large", "q/k", strings.Repeat("x", 3*maxMessage))
		for n := range count {
			d.expect("OK", strconv.Itoa(n))
		}
		d.expect("", "FAILED", "lost", "*does not exist")
		d.expect("FAILED", "large", "*too large")
	})
}

func TestMistakesGetAnError(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.transient("t")
		d := r.dial(zmtp.Dealer)
		d.send("PUB") // An empty message that comes first is a probe, and gets no answer.
		d.expect("ERROR", "*PUB takes")
		for message, want := range map[string]string{
			"": "unknown verb", "pub": "unknown verb", "PUB tag": "PUB takes", "ACK 1": "no job", "EXTEND": "EXTEND takes",
			"NACK 1 why soon": "milliseconds", "WORK t": "no slash", "WORK t/g 0": "concurrency", "WORK t/g no-create": "durable",
			"WORK": "WORK takes", "WORK t/g 1 2": "unknown option", "WORK t/g fast=1": "unknown option", "WORK t/g max-jobs=0": "max-jobs must", "WORK t/g max-jobs": "max-jobs must",
			"STOP": "not a worker", "STOP now": "STOP takes", "REJECT": "REJECT takes", "RELEASE 1 why": "RELEASE takes", "CALL": "CALL takes",
			"REPLAY t/ never": "cannot begin", "REPLAY t/ now": "transient", "REPLAY none/ start": "does not exist",
		} {
			d.send(strings.Split(message, " ")...)
			d.expect("ERROR", "*"+want)
		}
	})
}

func TestReplay(t *testing.T) {
	simulate(t, 1, func(_ *testing.T, r rig) {
		r.durable("q")
		r.publish("q/a1", "q/b")
		time.Sleep(time.Second) // Simulated time does not pass by itself.
		between := time.Now().Format(time.RFC3339Nano)
		r.publish("q/a2")
		replay := func(from string) socket {
			d := r.dial(zmtp.Dealer)
			d.send("REPLAY", "q/a", from)
			d.expect("READY")
			return d
		}
		position := replay("start").expect("MSG", "q/a1", "q/a1", "*")[3]
		replay(position).expect("MSG", "q/a2", "q/a2", "*")
		replay(between).expect("MSG", "q/a2", "q/a2", "*")
		now := replay("now")
		r.publish("q/a3")
		now.expect("MSG", "q/a3", "q/a3", "*")
		now.send("REPLAY", "q/", "now")
		now.expect("ERROR", "*another socket")
	})
}

func (r rig) worker(ackTimeout time.Duration) socket {
	r.t.Helper()
	r.must(r.Client().CreateGroup(r.t.Context(), client.GroupConfig{Queue: "q", Name: "g", AckTimeout: ackTimeout, MaxAttempts: 2}))
	d := r.dial(zmtp.Dealer)
	d.send("WORK", "q/g", "2")
	d.expect("READY")
	d.expect("VALUES", "rule", "1")
	return d
}

func simulateWork(t *testing.T, test func(*testing.T, rig)) {
	t.Helper()
	simulate(t, 1, func(t *testing.T, r rig) {
		r.durable("q")
		r.must(r.Client().SetValue(t.Context(), "q", "rule", []byte("1")))
		test(t, r)
	})
}

func TestWorkerAnswersCalls(t *testing.T) {
	simulateWork(t, func(t *testing.T, r rig) {
		d := r.worker(time.Minute)
		outcome := make(chan string, 1)
		call := func() {
			result, err := r.Client().Call(t.Context(), "q", []byte("k"), []byte("job"))
			if err != nil {
				result = []byte(err.Error())
			}
			outcome <- string(result)
		}
		go call()
		d.send("NACK", d.expect("JOB", "*", "q/k", "job", "1")[1], "not yet", "10")
		d.send("ACK", d.expect("JOB", "*", "q/k", "job", "2")[1], "answer")
		if got := <-outcome; got != "answer" {
			t.Errorf("the call got %q", got)
		}
		go call()
		for _, attempt := range []string{"1", "2"} {
			d.send("NACK", d.expect("JOB", "*", "q/k", "job", attempt)[1], "poison")
		}
		if got := <-outcome; !strings.Contains(got, "poison") {
			t.Errorf("the call got %q", got)
		}
		r.must(r.Client().SetValue(t.Context(), "q", "rule", []byte("2")))
		d.expect("VALUES", "rule", "2")
	})
}

func TestADepartedWorkersJobIsSentAgain(t *testing.T) {
	simulateWork(t, func(_ *testing.T, r rig) {
		d := r.worker(time.Hour)
		r.publish("q/k")
		d.expect("JOB", "*", "q/k", "q/k", "1")
		d.conn.Close()
		r.worker(time.Hour).expect("JOB", "*", "q/k", "q/k", "2")
	})
}

func TestOnlyAnExtendedJobOutlivesItsTimeout(t *testing.T) {
	simulateWork(t, func(_ *testing.T, r rig) {
		d := r.worker(2 * time.Second)
		r.publish("q/kept")
		kept := d.expect("JOB", "*", "q/kept", "q/kept", "1")[1]
		r.publish("q/forgotten")
		forgotten := d.expect("JOB", "*", "q/forgotten", "q/forgotten", "1")[1]
		go func() { // until the socket is closed
			for range time.Tick(100 * time.Millisecond) {
				if d.conn.Send([]byte("EXTEND"), []byte(kept)) != nil {
					return
				}
			}
		}()
		// Both slots of the first worker stay taken, so the second attempt is for another.
		r.worker(2*time.Second).expect("JOB", "*", "q/forgotten", "q/forgotten", "2")
		d.send("ACK", forgotten)
		d.expect("ERROR", "*"+forgotten)
	})
}

func TestALateAnswerFreesTheSlotOfATimedOutJob(t *testing.T) {
	simulateWork(t, func(t *testing.T, r rig) {
		r.must(r.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "q", Name: "g", AckTimeout: time.Second}))
		d := r.dial(zmtp.Dealer)
		d.send("WORK", "q/g", "1")
		d.expect("READY")
		d.expect("VALUES", "rule", "1")
		r.publish("q/k")
		late := d.expect("JOB", "*", "q/k", "q/k", "1")[1]
		time.Sleep(time.Minute)
		d.send("EXTEND", late)
		d.expect("ERROR", "*timed out") // No job has come in the meantime.
		d.send("ACK", late)
		for {
			if reply := d.receive(); reply[0] != "ERROR" { // The ACK's refusal may come before or after the job.
				if reply[0] != "JOB" || reply[4] != "2" {
					t.Fatalf("got %q, want the second attempt", reply)
				}
				return
			}
		}
	})
}
