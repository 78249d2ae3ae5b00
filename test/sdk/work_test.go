package sdk_test

import (
	"slices"
	"strings"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func (s scene) awaitGroups(what string, holds func(client.GroupStats) bool) {
	s.t.Helper()
	testkit.Eventually(s.t, what, func() bool {
		stats, err := s.admin.Stats(s.t.Context(), s.q)
		must(s.t, err)
		return len(stats.Groups) > 0 && !slices.ContainsFunc(stats.Groups, func(g client.GroupStats) bool { return !holds(g) })
	})
}

func jobs(s scene) {
	s.createDurable()
	s.c.call("work", s.q, "g", with{"create": false}).fails("NoGroup")
	s.c.do("create_group", s.q, "g", with{"min_backoff": 0.01, "max_backoff": 0.02})
	s.c.call("create_group", s.q, "g", with{"max_attempts": 1}).fails("Conflict")
	s.c.call("call", s.q, "k", "early", with{"timeout": 0.1}).fails("Timeout")
	must(s.t, s.admin.SetValue(s.t.Context(), s.q, "v", []byte("shared")))

	working := s.c.call("work", s.q, "g", with{"concurrency": 4})
	s.c.call("call", s.q, "k", "plain", with{"headers": with{"h": "header"}, "group": "g"}).returns("k 1 header shared")
	s.c.call("call", s.q, "k", "fail").returns("k 2  shared")
	s.c.call("call", s.q, "k", "retry").returns("k 2  shared")
	var object string
	s.c.call("call", s.q, "k", "object").into(&object)
	s.check(strings.ReplaceAll(object, " ", "") == `{"n":1}`, "the result is %q", object)
	s.check(strings.Contains(s.c.call("call", s.q, "k", "reject").fails("JobDead").Text, "no good"), "the error lacks the handler's text")
	s.check(strings.Contains(s.c.call("call", s.q, "k", "no JSON").fails("JobDead").Text, "cannot be sent"), "the error lacks its cause")
	s.c.do("stop", s.q)
	working.returns(nil)

	s.publish("no JSON", "b", "c") // Nobody wants these results.
	s.c.do("work", s.q, "g", with{"max_jobs": 2, "concurrency": 4})
	s.awaitGroups("one job is left", func(g client.GroupStats) bool { return g.Waiting == 1 && g.InFlight == 0 && g.Dead == 2 })
}

// blockingHandler blocks for longer than both the ack timeout and the link's, and is stopped meanwhile.
func blockingHandler(s scene) {
	s.createDurable()
	s.c.do("create_group", s.q, "g", with{"prefix": "slow", "ack_timeout": 3, "max_attempts": 1})
	c := s.connect(s.gateway, with{"link_timeout": 3})
	c.do("publish", s.q, "k", "before")
	working := c.call("work", s.q, "g")
	result := s.c.call("call", s.q, "slow", "block")
	s.awaitEvent("started slow")
	c.do("publish", s.q, "k", "a link that was given up meanwhile puts nothing in doubt")
	c.do("close")
	working.returns(nil)
	result.returns("slow 1  ")
}

// closeInHandler has a timeout that the test would not outwait.
func closeInHandler(s scene) {
	s.createDurable("close", "next")
	c := s.connect(s.gateway, with{"timeout": 3600})
	c.do("work", s.q, "g", with{"start": "start"})
	s.awaitGroups("just the first job is done", func(g client.GroupStats) bool { return g.Waiting == 1 && g.InFlight == 0 })
	testkit.Eventually(s.t, "the client is closed", func() bool { return c.call("stats", s.q).outcome().Error != nil })
	c.call("publish", s.q, "k", "late").fails("Closed")
	c.do("close")
}

func lostJob(s scene) {
	s.c.do("create_queue", s.q, with{"keyed": true, "replicas": 1})
	s.c.do("create_group", s.q, "g", with{"ordered": true, "ack_timeout": 2, "min_backoff": 0.01, "max_backoff": 0.02})
	p := startProxy(s.t, s.gateway)
	c := s.connect(p.addr+","+s.gateway, with{"link_timeout": 600})
	working := c.call("work", s.q, "g")
	result := s.c.call("call", s.q, "held", "hold")
	s.awaitEvent("started held")
	p.silence(true)
	s.awaitEvent("lost held") // The link still counts as alive.
	p.cut()
	result.returns("held 2  ")
	c.do("close")
	working.returns(nil)
}
