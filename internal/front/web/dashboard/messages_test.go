package dashboard_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestStoredMessagesArePublishedBrowsedAndPurged(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c := cluster.Client()
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Storage: &client.Storage{}})
	b := openBrowser(t, cluster.Node(0).URL())
	run(b, chromedp.EmulateViewport(1280, 1300))
	b.see("#messages", "No messages")
	publishJobs(t, c, "eu.1.paid", "from a terminal")
	b.expectTexts("#messages pre", "from a terminal")

	publishByHand(b)
	browse(b, c)
	steerNamedSubscriber(b, c)

	b.press("#overview", "Remove")
	b.see("dialog", "This deletes 15 stored messages (")
	b.see("dialog", "and 1 delayed message")
	b.screenshot("remove")
	b.confirm("Cancel")
	b.press("#messages", "Purge")
	b.pick("place", "time")
	evaluate[bool](b, `document.querySelector("input[name=time]").value = "2001-02-03T04:05"; true`)
	b.confirm("Purge")
	b.see("#messages .outcome", "Purged 0 stored messages.")
	b.press("#messages", "Purge")
	b.confirm("Purge")
	b.see("#messages .outcome", "Purged 15 stored messages and 1 delayed message.")
	b.see("#messages", "No messages")
}

func publishByHand(b browser) {
	b.t.Helper()
	b.press("#messages", "Publish")
	b.fill("key", "<b>&é")
	b.fill("payload", markup)
	b.fill("headers", "no colon")
	b.press("dialog", "Publish")
	b.see("dialog .error", "“no colon” is no header")
	b.fill("headers", "City: <i>Łódź\rb=2")
	b.fill("ttl", "1h")
	b.screenshot("publish")
	b.confirm("Publish")
	b.see("#messages .outcome", "Stored the message as 1:2.")
	b.expectTexts("#messages li:first-child :is(code, pre)", "<b>&é|"+markup+"|b: 2\ncity: <i>Łódź")
	b.see("#messages li:first-child", "TTL 1h")
	if evaluate[bool](b, `document.querySelector("#messages :is(script, b, i)") !== null`) {
		b.t.Error("a message became markup")
	}

	reply, err := http.Get(evaluate[string](b, `document.querySelector("#messages li a").href`))
	must(b.t, err)
	defer reply.Body.Close()
	if payload, err := io.ReadAll(reply.Body); err != nil || string(payload) != markup {
		b.t.Errorf("the download has %q, and the error %v", payload, err)
	}

	b.press("#messages", "Publish")
	b.fill("delay", "1d")
	b.confirm("Publish")
	b.see("#messages .outcome", "It appears when it is due.")
	b.see("#messages .summary", "2 messages stored. 1 delayed message will follow")
	b.expectTexts("#storage td:is(:nth-child(4), :nth-child(5))", "1|0")
}

// browse begins with two stored messages.
func browse(b browser, c *client.Client) {
	b.t.Helper()
	var payloads []string
	for i := range 10 {
		payloads = append(payloads, fmt.Sprintf(`{"order": %d}`, i))
	}
	publishJobs(b.t, c, "us.2", append(payloads, "\xff\x00<b>", strings.Repeat("0123456789", 1000))...)
	b.see("#messages .summary", "14 messages stored.")
	b.press("#messages", "Show newest")
	b.expectTexts("#messages li:nth-child(-n+2) .payload small", "Payload: the first 4 KiB of 9.8 KiB|Payload, in base64")
	b.screenshot("newest")

	publishJobs(b.t, c, "us.3", "meanwhile")
	b.see("#messages .summary", "15 messages stored. 1 delayed message will follow when due. This list may be out of date.")
	b.press("#messages", "Older")
	b.expectTexts("#messages code", "us.2|us.2|<b>&é|eu.1.paid")
	b.expectTexts("#messages .pager :disabled", "Older")
	b.prefer("prefers-color-scheme", "dark")
	b.screenshot("older-dark")
	run(b, chromedp.EmulateViewport(375, 2000))
	b.await("document.documentElement.scrollWidth <= 375")
	b.screenshot("older-phone")
	run(b, chromedp.EmulateViewport(1280, 1300))
	b.press("#messages", "Newer")
	b.see("#messages li:first-child", "meanwhile")

	b.fill("match", "eu*\r")
	b.see("#messages .error", "eu*")
	b.fill("match", "eu.*.paid\r")
	b.expectTexts("#messages :is(pre, .pager)", "from a terminal")
	b.fill("match", "\b\r")
	b.see("#messages li:first-child", "meanwhile")
}

// steerNamedSubscriber begins with 15 stored messages.
func steerNamedSubscriber(b browser, c *client.Client) {
	b.t.Helper()
	const figures = "#named td:not(:last-child)"
	sub, err := c.SubscribeWith(b.t.Context(), client.SubscriberConfig{Queue: "orders", Name: "audit"})
	must(b.t, err)
	b.expectTexts(figures, "audit|0|attached")
	must(b.t, sub.Close())
	b.press("#named", "Rewind")
	b.pick("place", "start")
	b.see("dialog", "the oldest of 15 stored messages")
	b.confirm("Rewind")
	b.expectTexts(figures, "audit|15|detached")
	b.screenshot("named")
	b.press("#named", "Remove")
	b.see("dialog", "15 unread messages")
	b.confirm("Remove")
	b.see("#named", "None.")
}

func TestWatchSaysWhatItSkipsOfABurst(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	createQueue(t, cluster, client.QueueConfig{Name: "orders"})
	b := openBrowser(t, cluster.Node(0).URL())
	b.press("#messages", "Watch")
	b.see("#messages .summary", "Watching.")
	publishJobs(t, cluster.Client(), "n", slices.Repeat([]string{"x"}, 500)...)
	b.see("#messages .summary", "500 messages passed, and the list has 50 of them. It skipped ")
	b.see("#messages .summary", "may include the newest")
}
