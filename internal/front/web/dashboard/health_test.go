package dashboard_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const (
	// green matches all that says that something works.
	green        = ":is(.badge:is(.ok, .up, .running, .voting), .exchange.running, .wire.flowing)"
	figuresKnown = `/^\d/.test(document.querySelector("dl .in strong")?.textContent)`
)

func TestAQueueOnADeadHostShowsNothingThatIsNotKnown(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 3, Processes: true})
	last := cluster.Node(2)
	createQueue(t, cluster, client.QueueConfig{Name: "lone", Host: last.Name(), Storage: &client.Storage{Replicas: 1}})
	createQueue(t, cluster, client.QueueConfig{Name: "three", Host: cluster.Node(0).Name(), Storage: &client.Storage{}})
	if err := cluster.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: "lone", Name: "mail"}); err != nil {
		t.Fatal(err)
	}
	publish(t, cluster, "lone", []byte("job"))
	b := openBrowser(t, cluster.Node(0).URL())
	run(b, chromedp.EmulateViewport(1280, 1300))
	b.expectTexts("nav .badge", "ok|ok")
	b.expectTexts("#storage td:nth-child(2), #groups td:nth-child(2)", "1|1")
	b.expectTexts("#notices", "")

	last.Kill()
	b.expectTexts("nav .badge", "unavailable|degraded")
	b.see(`nav a[href="#/three"] .reason`, last.Name()+" is lost")
	b.see("#overview .reason", last.Name()+" is lost")
	b.expectTexts("main .badge", "unavailable|durable|unavailable|lost")
	b.expectTexts("main "+green, "")
	b.see(`nav a[href="#/lone"]`, "– msg/s")
	b.expectTexts("dl strong", "–|–|–|–|–")
	b.expectTexts("#groups td", "mail|–|–|–|–|–")
	b.expectTexts("#scaling td:nth-child(n+4):not(:last-child)", "–|– msg/s|–")
	b.expectTexts("#storage td:is(:nth-child(2), :nth-child(3))", "–|–")
	b.expectTexts(".picture :is(.column, .condition, .load)", "Publishers: –|Exchanges|Subscribers: –|unavailable|– msg/s · – B/s")
	b.expectTexts("#hosts li:has(.lost) :is(.gauge, .affects)", "CPU –|RAM –|Affects lone, three")
	b.await(`[...document.querySelectorAll(".chart polyline")].every((line) => [...line.points].at(-1).x < 100)`)
	b.expectTexts("#hosts li:has(.lost) button", "Drain|Remove")
	b.screenshot("dead-host")

	last.Start()
	b.expectTexts("nav .badge", "ok|ok")
	b.expectTexts("#storage td:nth-child(2), .affects", "1")
	b.await(`document.querySelectorAll(".chart .in polyline").length > 1`)
	b.screenshot("back")
}

func TestAFullQueueSaysWhy(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Storage: &client.Storage{MaxBytes: 64 << 10, WhenFull: client.RefuseNew}})
	b := openBrowser(t, cluster.Node(0).URL())
	b.expectTexts("#storage td:is(:nth-child(2), :nth-child(3))", "0|0 B")

	publish(t, cluster, "orders", make([]byte, 70<<10))
	b.expectTexts("nav .badge, #scaling .badge, .picture .condition", "full|full|full")
	b.see("#overview .badge", "full")
	b.see("nav .reason", "its limit of 64KiB")
	b.see("#overview .reason", "its limit of 64KiB")
	b.expectTexts("#storage td:nth-child(2)", "1")
	b.screenshot("full")
	run(b, chromedp.EmulateViewport(375, 1200))
	b.await("document.documentElement.scrollWidth <= 375")
	b.screenshot("full-phone")
}

func TestALostMajorityIsOnEveryPage(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{GCMs: 3})
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Host: cluster.Node(0).Name(), Storage: &client.Storage{Replicas: 1}})
	b := openBrowser(t, cluster.Node(0).URL())
	b.expectTexts("main .badge", "ok|durable|running|voting")

	cluster.Node(1).Stop()
	cluster.Node(2).Stop()
	b.see("#majority", cluster.Node(1).Name())
	b.see("#majority", cluster.Node(2).Name())
	b.expectTexts("main .badge", "unknown|durable|unknown|unknown")
	b.see("#overview .reason", "majority")
	b.screenshot("no-majority")
	evaluate[string](b, `location.hash = "absent"`)
	b.see("#absent", "There is no queue named absent.")
	b.see("#majority", "The GCM has no majority")

	cluster.Node(1).Start()
	b.expectTexts("#notices, nav .badge", "|ok")
}

// A proxy gives the answers here, since only an older roqd holds the level back or has no status.
func TestAHeldBackLevelAndAMissingStatusAreShown(t *testing.T) {
	t.Parallel()
	target, err := url.Parse(testkit.Start(t, testkit.Options{}).Node(0).URL())
	if err != nil {
		t.Fatal(err)
	}
	var refuse atomic.Bool
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(target))
	mux.HandleFunc("/api/cluster/status", func(w http.ResponseWriter, _ *http.Request) {
		var reply any = client.ClusterStatus{Level: 1, Majority: true, HeldBackBy: []string{"old:5100", markup}}
		w.Header().Set("Content-Type", "application/json")
		if refuse.Load() {
			w.WriteHeader(http.StatusBadRequest)
			reply = map[string]string{"error": "unknown command"}
		}
		_ = json.NewEncoder(w).Encode(reply) // It fails only when the browser has left.
	})
	proxy := httptest.NewServer(mux)
	t.Cleanup(proxy.Close)

	b := openBrowser(t, proxy.URL)
	b.see("#level", "held at level 1 by old:5100, "+markup)
	b.screenshot("held-back")
	refuse.Store(true)
	b.see("#no-status", "not known: unknown command")
	b.expectTexts("#status, #level, #majority", "live")
}

func createQueue(t *testing.T, cluster *testkit.Cluster, config client.QueueConfig) {
	t.Helper()
	if err := cluster.Client().CreateQueue(t.Context(), config); err != nil {
		t.Fatal(err)
	}
}

func publish(t *testing.T, cluster *testkit.Cluster, queue string, payload []byte) {
	t.Helper()
	pub, err := cluster.Client().Publisher(t.Context(), queue)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(pub.Publish(t.Context(), nil, payload), pub.Close()); err != nil {
		t.Fatal(err)
	}
}
