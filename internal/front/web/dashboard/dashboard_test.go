package dashboard_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/testkit"
)

const markup = "<script>alert(1)</script>"

func TestAQueueFromCreationToRemoval(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{
		Hosts:     2,
		Configure: func(_ int, o *settings.Options) { o.StatPeriod = time.Second },
	})
	b := openBrowser(t, cluster.Node(0).URL())
	b.see("#welcome", "No queues yet")
	b.screenshot("empty")

	b.press("#welcome", "Create a queue")
	b.fill("name", "no spaces")
	b.press("dialog", "Create")
	b.see("dialog .error", "no spaces")
	b.screenshot("refused")
	b.fill("name", "orders")
	b.confirm("Create")
	b.see("#overview h1", "orders")
	checkANewcomerSeesOneMessage(b)

	stopTraffic := startTraffic(t, cluster.Client(), "orders", 4)
	b.await(`parseFloat(document.querySelector("dl .in strong").textContent) > 0`)
	b.await(`parseFloat(document.querySelector("dl .out strong").textContent) > 0`)
	b.await(`document.querySelectorAll(".picture .publisher").length === 4`)

	b.press("#scaling", "Edit rules")
	b.fill("cpu", "101")
	b.press("dialog", "Save")
	b.see("dialog .error", "CPU and memory are percentages")
	b.fill("cpu", "0")
	b.fill("producers", "2")
	must(t, cluster.Client().SetRules(t.Context(), "orders", client.Rules{Max: 7}))
	b.press("dialog", "Save")
	b.see("dialog .error", "changed meanwhile. No limit on load. At least 1 Exchange, at most 7.")
	b.screenshot("rules-changed")
	b.confirm("Save")
	b.see("#scaling", "2 publishers per Exchange. At least 1 Exchange, at most 2 (the default).")
	b.see("#scaling", "the default: 10 seconds after growing, and 5 minutes before shrinking")
	b.see("#events .badge", "scale-out")
	b.await(`document.querySelector("#events time").textContent.includes(new Date().getFullYear())`)
	b.see(".picture .moved", "moved")
	b.await(`document.querySelectorAll(".picture .host").length === 2`)

	b.fill("prefix", "<scr")
	evaluate[bool](b, `window.chartBefore = document.querySelector(".chart").outerHTML; true`)
	b.await(`document.querySelector(".chart").outerHTML !== chartBefore`)
	if typed := evaluate[string](b, "String(document.activeElement.value)"); typed != "<scr" {
		t.Errorf("after a refresh the focused field holds %q, want what was typed", typed)
	}
	b.press("#messages", "Watch")
	b.see("#messages .summary", "the list has 50 of them")
	b.see("#messages .summary", "only the first 50 of each second")
	b.press("#messages", "Stop watching")
	b.expectTexts("#messages li:nth-child(n+50) :is(code, pre)", markup+"|<img src=x>")
	if evaluate[bool](b, `document.querySelector("#messages :is(script, img)") !== null`) {
		t.Error("a message became markup")
	}
	b.screenshot("watch")
	stopWorker := startWorker(t, cluster.Client(), client.GroupConfig{Queue: "orders", Name: "mail"})
	b.see("#groups", "a job runs at most once")
	b.await(`parseFloat(document.querySelector("#groups td:nth-child(4)").textContent) > 0`) // Its jobs fail.
	b.expectTexts("#groups td:first-child, #groups button, #group", "mail")
	b.screenshot("transient-group")
	stopWorker()
	checkAppearances(b)
	stopTraffic()

	b.press("#scaling", "Clear rules")
	b.confirm("Clear")
	b.see("#scaling", "No scaling rules")
	b.press("#scaling", "Add Exchange")
	b.confirm("Add")
	b.await(`document.querySelectorAll(".exchange.running").length === 3`)
	b.press("#scaling", "Remove")
	b.confirm("Remove")
	b.await(`document.querySelectorAll(".exchange").length === 2`)

	b.press("#overview", "Stop")
	b.confirm("Stop")
	b.see("#overview .badge", "stopped")
	b.press("#overview", "Start")
	b.confirm("Start")
	b.see("#overview .badge.ok", "ok")

	b.press("#overview", "Remove")
	b.confirm("Cancel")
	if _, err := cluster.Client().Queue(t.Context(), "orders"); err != nil {
		t.Fatalf("after a cancelled removal: %v", err)
	}
	b.press("#overview", "Remove")
	must(t, cluster.Client().RemoveQueue(t.Context(), "orders"))
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Storage: &client.Storage{}})
	b.press("dialog", "Remove")
	b.see("dialog .error", "anew")
	b.confirm("Cancel")
	b.see("#overview .badge", "durable")
	b.press("#overview", "Remove")
	b.confirm("Remove")
	b.see("#welcome", "No queues yet")
}

func checkANewcomerSeesOneMessage(b browser) {
	b.t.Helper()
	b.see("#messages", "This queue stores nothing")
	b.press("#messages", "Publish")
	b.fill("key", "eu")
	b.fill("payload", "hello")
	b.expectTexts("dialog label", "Key|Payload|Headers, one on a line")
	b.confirm("Publish")
	b.expectTexts("#messages :is(.outcome, code, pre)", "Published the message.|eu|hello")
	b.screenshot("first-message")
	b.press("#messages", "Stop watching")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkAppearances(b browser) {
	b.t.Helper()
	const background = "getComputedStyle(document.body).backgroundColor"
	evaluate[bool](b, "scrollTo(0, 0); true")
	b.prefer("prefers-color-scheme", "light")
	light := evaluate[string](b, background)
	b.screenshot("light")
	b.prefer("prefers-color-scheme", "dark")
	if evaluate[string](b, background) == light {
		b.t.Errorf("the background is %s in both light and dark", light)
	}
	b.screenshot("dark")

	b.await("document.getAnimations().length > 0")
	b.prefer("prefers-reduced-motion", "reduce")
	b.await("document.getAnimations().length === 0")

	run(b, chromedp.EmulateViewport(375, 1800))
	b.await("document.documentElement.scrollWidth <= 375")
	b.screenshot("phone")
}

func TestHostsAndALostConnection(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2})
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Host: cluster.Node(1).Name()})
	b := openBrowser(t, cluster.Node(1).URL())
	b.see("#hosts", cluster.Node(0).Name())
	checkTheAddress(b, cluster)
	b.press("#hosts", "Drain")
	b.confirm("Drain")
	b.see("#hosts .badge", "drained")
	b.press("#hosts", "Resume")
	b.confirm("Resume")
	b.await(`document.querySelectorAll("#hosts .badge.up").length === 2`)

	b.await(figuresKnown)
	cluster.Node(1).Stop()
	b.see("#status", "disconnected")
	b.see("#offline", "does not answer")
	b.expectTexts("dl strong", "–|–|–|–|–")
	b.expectTexts(green, "")
	b.screenshot("disconnected")
	cluster.Node(1).Start()
	b.see("#status", "live")
}

// checkTheAddress begins at the queue orders, which the address did not name.
func checkTheAddress(b browser, cluster *testkit.Cluster) {
	b.t.Helper()
	createQueue(b.t, cluster, client.QueueConfig{Name: "events"})
	b.expectTexts("nav strong, h1", "events|orders|orders")

	run(b, chromedp.EmulateViewport(1280, 300))
	for _, open := range []string{`document.querySelector("nav a").click()`, `location.hash = "events"`} {
		evaluate[bool](b, open+"; true")
		b.await(`location.hash === "#/events" && document.querySelector("h1").textContent === "events"`)
		if y := evaluate[float64](b, "scrollY"); y != 0 {
			b.t.Errorf("after %s, the page is scrolled by %v", open, y)
		}
	}
	run(b, chromedp.EmulateViewport(1280, 900))

	evaluate[bool](b, `new MutationObserver(() => document.getElementById("absent") && faults.push("No such queue was shown"))
		.observe(document.body, {childList: true, subtree: true}); true`)
	b.press("#queues", "New queue")
	b.fill("name", "fresh")
	b.confirm("Create")
	b.see("h1", "fresh")
	b.press("#overview", "Remove")
	b.confirm("Remove")
	b.see("h1", "events")
}

func TestASubscriberThatDoesNotReadIsListed(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c, ctx := cluster.Client(), t.Context()
	if err := c.CreateQueue(ctx, client.QueueConfig{Name: "orders"}); err != nil {
		t.Fatal(err)
	}
	b := openBrowser(t, cluster.Node(0).URL())
	sub, err := c.SubscribeWith(ctx, client.SubscriberConfig{Queue: "orders", Lossy: true})
	if err != nil {
		t.Fatal(err)
	}
	defer sub.Close()
	b.see("#slow", "No subscriber is behind")

	pub, err := c.Publisher(ctx, "orders")
	if err != nil {
		t.Fatal(err)
	}
	defer pub.Close()
	payload := make([]byte, 1<<20)
	for range 64 { // more than the sockets and the subscriber hold
		if err := pub.Publish(ctx, []byte("key"), payload); err != nil {
			t.Fatal(err)
		}
	}
	b.see("#slow td", "MiB")
	b.see(".picture .slow", "slow")
}

// startTraffic runs some publishers and one subscriber until stop is called, or the test ends.
func startTraffic(t *testing.T, c *client.Client, queue string, publishers int) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)

	sub, err := c.Subscribe(ctx, queue)
	if err != nil {
		t.Fatal(err)
	}
	wg.Go(func() {
		defer sub.Close()
		for _, err := range sub.Messages(ctx) {
			if err != nil && ctx.Err() == nil {
				t.Errorf("receive: %v", err)
			}
		}
	})
	for range publishers {
		pub, err := c.Publisher(ctx, queue)
		if err != nil {
			t.Fatal(err)
		}
		wg.Go(func() {
			defer pub.Close()
			for pace := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-pace {
				if err := pub.Publish(ctx, []byte(markup), []byte("<img src=x>")); err != nil && ctx.Err() == nil {
					t.Errorf("publish: %v", err)
					return
				}
			}
		})
	}
	return stop
}
