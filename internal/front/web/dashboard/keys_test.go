package dashboard_test

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAKeyedQueueIsCreatedSplitAndMerged(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Hosts: 2})
	c := cluster.Client()
	b := openBrowser(t, cluster.Node(0).URL())
	run(b, chromedp.EmulateViewport(1280, 2100))
	b.press("#welcome", "Create a queue")
	b.fill("name", "orders")
	b.pick("kind", "keyed")
	b.fill("parts", "2")
	b.pick("last", "yes")
	b.screenshot("create")
	b.confirm("Create")
	b.see("#overview .badge", "keyed")
	b.see("#keys", "Keys with the same first 2 parts have one order. IDs are remembered for 10 minutes")
	b.see("#keys", "Last values are kept")

	for _, outcome := range []string{"Stored the message as 1:1.", "This is a duplicate of 1:1"} {
		b.press("#messages", "Publish")
		b.fill("key", "order.1")
		b.fill("message-id", "<b>é")
		b.confirm("Publish")
		b.see("#messages .outcome", outcome)
	}
	b.see("#messages li", "ID <b>é")
	b.see("#keys", "(now 1; duplicates 1)")

	b.press("#groups", "New group")
	b.fill("name", "ship")
	b.fill("prefix", "order.")
	b.fill("attempts", "1")
	b.pick("order", "hold")
	b.confirm("Create")
	b.see("#group", "a dead job holds up its key")
	startWorker(t, c, client.GroupConfig{Queue: "orders", Name: "ship"})
	b.see("#dead li", "ID <b>é")
	b.expectTexts("#groups :is(.badge, th:last-child, td:last-child)", "Held keys|ordered|1")

	b.press("#scaling", "Split")
	b.confirm("Split")
	b.expectTexts(".range strong", "Exchange 1|Exchange 2")
	stopTraffic := startTraffic(t, c, "orders", 2)
	b.see("#keys td code", markup)
	b.await(`[...document.querySelectorAll(".range .fill")].map((fill) => fill.style.height).sort().join() === "0%,100%"`)
	if evaluate[bool](b, `document.querySelector("main :is(script, b, .moved)") !== null`) {
		t.Error("a key or an ID became markup, or a publisher is shown as moved")
	}
	b.screenshot("split")
	run(b, chromedp.EmulateViewport(375, 2000))
	b.await("document.documentElement.scrollWidth <= 375")
	b.screenshot("split-phone")
	stopTraffic()

	b.press("#scaling", "Merge")
	b.confirm("Merge")
	b.expectTexts(".range strong, #keys td:nth-child(3)", "Exchange 2|100%")
}
