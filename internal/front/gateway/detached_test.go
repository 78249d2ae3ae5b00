package gateway_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// strand stops the gateway while a library runs a job of q/g, starts it again, and returns the job's token.
func (r rig) strand() (token string) {
	r.t.Helper()
	s := r.hello()
	s.send("WORK", "w", `{"queue":"q","group":"g"}`)
	id := s.field(s.skipTo("JOB")[4], "job")
	r.node.Stop()
	var detached map[string]struct{ Token string }
	r.must(json.Unmarshal([]byte(s.skipTo("DETACHED")[2]), &detached))
	if len(detached) != 1 || detached[id].Token == "" {
		r.t.Fatalf("got %v; want the job %s", detached, id)
	}
	s.skipTo("BYE")
	r.node.Start()
	return detached[id].Token
}

func (s socket) skipTo(verbs ...string) []string {
	s.t.Helper()
	for {
		if frames := s.receive(); slices.Contains(verbs, frames[0]) {
			return frames
		}
	}
}

// answer sends an ANSWER, and checks the reply's verb and a part of its JSON.
func (s socket) answer(verb, part string, frames ...string) {
	s.t.Helper()
	s.send(append([]string{"ANSWER", "a"}, frames...)...)
	if got := s.skipTo("OK", "FAILED"); got[0] != verb || !strings.Contains(got[2], part) {
		s.t.Fatalf("%q got %q; want %s with %s", frames, got, verb, part)
	}
}

func TestALibrarysJobOutlastsARestartOfItsOnlyHost(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1}, func(_ *testing.T, r rig) {
		r.publish("q/long")
		token := r.strand()
		s := r.hello()
		for range 5 {
			s.answer("OK", `"ack_timeout_ms":30000`, "q/g", "EXTEND", token)
			time.Sleep(20 * time.Second)
		}
		for _, c := range [][]string{
			{"malformed", "q/g"}, {"malformed", "q/g", "WORK", token}, {"malformed", "q/g", "ACK"}, {"malformed", "q", "ACK", token},
			{"malformed", "q/g", "ACK", "no token"}, {"no-group", "q/other", "ACK", token}, {"no-queue", "other/g", "ACK", token},
		} {
			s.answer("FAILED", c[0], c[1:]...)
		}
		s.answer("OK", "", "q/g", "ACK", token)
		s.answer("FAILED", "job-lost", "q/g", "REJECT", token)
		r.awaitJobs(0, 0)
	})
}

func TestADetachedJobThatNobodyExtendsTimesOut(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1}, func(_ *testing.T, r rig) {
		r.publish("q/long")
		token := r.strand()
		time.Sleep(time.Minute)
		r.awaitJobs(0, 1)
		s := r.hello()
		s.answer("FAILED", "job-lost", "q/g", "EXTEND", token)
	})
}

func TestAnAnswerNeedsTheRightsOfAWorker(t *testing.T) {
	simulateSecured(t, func(_ *testing.T, r rig) {
		r.durable("q")
		r.durable("out")
		r.group(client.GroupConfig{Name: "g", Results: "out"})
		r.publish("q/long")
		token := r.strand()
		q, out := []string{"q"}, []string{"out"}
		for name, rights := range map[string]client.Rights{"reader": {Subscribe: q}, "writer": {Publish: out}} {
			s := r.as(r.AddUser(name, rights)).hello()
			s.answer("FAILED", "refused", "q/g", "ACK", token, "result")
		}
		s := r.as(r.AddUser("worker", client.Rights{Subscribe: q, Publish: out})).hello()
		s.answer("OK", "", "q/g", "ACK", token, "result")
	})
}

// sync returns once the gateway has carried out all that the socket has sent. It fails if any of that got an answer.
func (s socket) sync() {
	s.t.Helper()
	s.send("STOP")
	s.expect("ERROR", "*not a worker")
}

func TestABareSocketsJobOutlastsARestartOfItsOnlyHost(t *testing.T) {
	for name, answerAtOnce := range map[string]bool{"answered at once": true, "extended": false} {
		t.Run(name, func(t *testing.T) {
			simulateGroup(t, 1, client.GroupConfig{MaxAttempts: 1}, func(_ *testing.T, r rig) {
				r.publish("q/long")
				job := r.work("q/g").job("q/long", 1)
				r.node.Stop()
				r.node.Start()
				s := r.dial(zmtp.Dealer)
				for i := 0; i < 5 && !answerAtOnce; i++ {
					s.send("EXTEND", job)
					time.Sleep(20 * time.Second)
				}
				s.send("ACK", job)
				s.sync()
				r.awaitJobs(0, 0)
				for _, id := range []string{job, job + "x", "a/other/g/b", "a/q/other/b", "a///", "a/b"} {
					s.send("ACK", id)
					s.expect("ERROR", "*this connection has no job")
				}
			})
		})
	}
}

func TestABareSocketsAnswerWaitsForItsQueue(t *testing.T) {
	outages := map[string]func(r rig) (end func()){
		"its host is down": func(r rig) func() {
			r.Node(1).Stop()
			return r.Node(1).Start
		},
		"it is stopped": func(r rig) func() {
			r.must(r.Client().StopQueue(r.t.Context(), "q"))
			return func() { r.must(r.Client().StartQueue(r.t.Context(), "q")) }
		},
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, r rig) {
				r.must(r.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q", Host: r.Node(1).Name(), Storage: &client.Storage{Replicas: 1}}))
				r.group(client.GroupConfig{Name: "g", MaxAttempts: 1})
				r.publish("q/long")
				job := r.work("q/g").job("q/long", 1)
				r.node.Stop()
				end := begin(r)
				r.node.Start()
				s := r.dial(zmtp.Dealer)
				s.send("ACK", job)
				time.Sleep(20 * time.Second)
				end()
				s.sync()
				r.awaitJobs(0, 0)
			})
		})
	}
}

func TestAJobIsNotAnsweredByAnotherSocketWhileItsOwnIsConnected(t *testing.T) {
	simulateGroup(t, 1, client.GroupConfig{}, func(_ *testing.T, r rig) {
		r.publish("q/k")
		owner, other := r.work("q/g"), r.dial(zmtp.Dealer)
		job := owner.job("q/k", 1)
		other.send("REJECT", job)
		other.expect("ERROR", "*this connection has no job")
		owner.send("ACK", job)
		r.awaitJobs(0, 0)
	})
}

func TestABareSocketsLateAnswerNeedsTheRightsOfAWorker(t *testing.T) {
	simulateSecured(t, func(_ *testing.T, r rig) {
		r.durable("q")
		r.group(client.GroupConfig{Name: "g"})
		r.publish("q/long")
		job := r.work("q/g").job("q/long", 1)
		r.node.Stop()
		r.node.Start()
		s := r.as(r.AddUser("writer", client.Rights{Publish: []string{"q"}})).dial(zmtp.Dealer)
		s.send("ACK", job)
		s.expect("ERROR", "*lacks the right")
		s = r.as(r.AddUser("worker", client.Rights{Subscribe: []string{"q"}})).dial(zmtp.Dealer)
		s.send("ACK", job)
		s.sync()
	})
}
