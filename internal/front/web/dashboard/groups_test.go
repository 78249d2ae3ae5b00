package dashboard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

func TestAGroupIsShownAndSteered(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{})
	c := cluster.Client()
	createQueue(t, cluster, client.QueueConfig{Name: "orders", Storage: &client.Storage{}})
	createQueue(t, cluster, client.QueueConfig{Name: "parked", Storage: &client.Storage{}})
	b := openBrowser(t, cluster.Node(0).URL())
	run(b, chromedp.EmulateViewport(1280, 1500))
	b.see("#groups", "No groups")
	b.press("#groups", "New group")
	b.fill("name", "mail")
	b.fill("attempts", "1")
	b.screenshot("create")
	b.confirm("Create")
	b.see("#group", "A job gets 1 attempt, with a back-off from 250 milliseconds to 10 minutes.")

	poison := []string{markup + "\x1b[2J\u202e\n\tend", "\xff\x00<b>", strings.Repeat("0123456789", 1000)}
	for i := range 20 {
		poison = append(poison, fmt.Sprintf(`{"order": %d, "to": "ann@example.com"}`, i))
	}
	publishJobs(t, c, "poison."+markup, poison...)
	publishJobs(t, c, "slow", "a", "b", "c", "d")
	startWorker(t, c, client.GroupConfig{Queue: "orders", Name: "mail"})
	b.await(`/^mail,3,1,23,1,\d+ s$/.test([...document.querySelectorAll("#groups td")].map((e) => e.textContent).join())`)
	b.expectTexts("nav .badge.dead", "23 dead")
	b.see("#storage", "1 replica.")
	b.see("#storage", "Unfinished jobs are never dropped")
	b.see("#storage .badge", "voting")
	b.expectTexts("#storage td:nth-child(2)", "27")
	b.press("#overview", "Remove")
	b.see("dialog", "1 group with 3 waiting jobs and 23 dead jobs")
	b.confirm("Cancel")

	checkDeadJobsAreText(b)
	checkRefreshesKeepTheOperatorsWork(b, c)
	steerDeadJobs(b)
	steerGroup(b, c)
}

func checkDeadJobsAreText(b browser) {
	b.t.Helper()
	b.await(`document.querySelectorAll("#dead li").length === 20`)
	b.expectTexts("#dead li:first-child :is(code, pre)", "poison."+markup+`|<img src=x> is down\u0007|`+markup+`\u001b[2J\u202e`+"\n\tend")
	b.expectTexts("#dead li:nth-child(2) .payload > *", "Payload, in base64|/wA8Yj4=")
	b.see("#dead li:nth-child(3) .payload", "the first 4 KiB of 9.8 KiB")
	if evaluate[bool](b, `document.querySelector("#dead :is(script, img, b)") !== null`) {
		b.t.Error("a dead job became markup")
	}
	b.screenshot("dead")
	run(b, chromedp.EmulateViewport(375, 2000))
	b.await("document.documentElement.scrollWidth <= 375")
	b.screenshot("dead-phone")
	b.press("#group", "Settings")
	b.screenshot("settings-phone")
	b.confirm("Cancel")
	run(b, chromedp.EmulateViewport(1280, 1100))
}

func checkRefreshesKeepTheOperatorsWork(b browser, c *client.Client) {
	b.t.Helper()
	b.press("#dead", "Next")
	b.see("#dead .pager", "Page 2")
	b.choose("1:21")
	b.choose("1:23")
	b.press("#group", "Settings")
	b.fill("longest", "90")

	// Someone else changes a setting, and adds a group that comes first in the list.
	err := errors.Join(
		c.SetGroup(b.t.Context(), "orders", "mail", client.GroupChange{AckTimeout: new(time.Hour)}),
		c.CreateGroup(b.t.Context(), client.GroupConfig{Queue: "orders", Name: "audit", Prefixes: []string{"slow"}, Patterns: []string{"eu.>"}}))
	if err != nil {
		b.t.Fatal(err)
	}
	b.expectTexts("#groups tr:first-child td:nth-child(-n+2)", "audit|4")
	b.see("#group", "The ack timeout is 1 hour")
	b.screenshot("settings")
	b.confirm("Save")
	b.see("#group", "to 90 seconds. The ack timeout is 1 hour")
	b.see("#dead .pager", "Page 2")
	b.await(`[...document.querySelectorAll("#dead li input")].map((box) => box.checked).join() === "true,false,true"`)
	b.screenshot("chosen")
}

// steerDeadJobs begins on the second page, where two of three jobs are chosen.
func steerDeadJobs(b browser) {
	b.t.Helper()
	b.press("#dead", "Retry chosen")
	b.see("dialog", "2 chosen jobs")
	b.confirm("Retry")
	b.see("#group .outcome", "Retried 2 dead jobs")
	b.await(`document.querySelectorAll("#dead li").length === 1`)
	b.choose("1:22")
	b.press("#dead", "Purge chosen")
	b.confirm("Purge")
	b.see("#group .outcome", "Purged 1 dead job")
	b.await(`document.querySelectorAll("#dead li").length === 20 && !document.querySelector("#dead .pager")`)

	b.see("#dead h3", "20 dead jobs")
	b.press("#dead", "Purge all")
	b.see("dialog", "This deletes 20 dead jobs")
	b.confirm("Cancel")
	b.press("#dead", "Retry all")
	b.confirm("Retry")
	b.see("#group .outcome", "Retried 20 dead jobs")
	b.see("#dead", "None.")
}

// steerGroup begins with 25 jobs waiting behind one that runs.
func steerGroup(b browser, c *client.Client) {
	b.t.Helper()
	b.press("#group", "Pause")
	b.confirm("Pause")
	b.see("#groups .badge", "paused")
	b.expectTexts("#groups tr:last-child td:nth-child(2), nav .badge.dead", "25")
	b.press("#group", "Purge")
	b.see("dialog", "This deletes 25 waiting jobs")
	b.confirm("Purge")
	b.see("#group .outcome", "Purged 25 waiting jobs")

	b.press("#group", "Rewind")
	b.see("dialog", "from that time on")
	evaluate[bool](b, `document.querySelector("input[name=time]").value = "2001-02-03T04:05"; true`)
	b.screenshot("rewind")
	b.confirm("Rewind")
	b.await(`parseInt(document.querySelector("#groups tr:last-child td:nth-child(2)").textContent) >= 26`)
	b.press("#group", "Resume")
	b.confirm("Resume")
	b.expectTexts("#groups .badge", "")

	b.press("#groups", "audit")
	b.see("#group", "Takes the keys that start with “slow”, or match “eu.>”.")
	b.press("#group", "Rewind")
	b.pick("place", "start")
	b.see("dialog", "All jobs among 27 stored messages run again")
	b.confirm("Cancel")
	// This is more than the Exchange reads ahead, so it has not looked at every key.
	publishJobs(b.t, c, "slow", slices.Repeat([]string{strings.Repeat("x", 256<<10)}, 16)...)
	b.expectTexts("#groups tr:first-child td:nth-child(2)", "≤ 20")
	b.press("#group", "Remove")
	b.see("dialog", "up to 20 waiting jobs and 0 dead jobs")
	b.confirm("Remove")
	b.expectTexts("#group h2", "Group mail")
}

// choose ticks a dead job's box by keyboard.
func (b browser) choose(id string) {
	b.t.Helper()
	box := fmt.Sprintf(`document.querySelector("input[aria-label='Choose job %s']")`, id)
	b.await(fmt.Sprintf("(%[1]s?.focus(), %[1]s === document.activeElement)", box))
	run(b, chromedp.KeyEvent(" "))
}

func publishJobs(t *testing.T, c *client.Client, key string, payloads ...string) {
	t.Helper()
	pub, err := c.Publisher(t.Context(), "orders")
	if err != nil {
		t.Fatal(err)
	}
	for _, payload := range payloads {
		err = errors.Join(err, pub.Publish(t.Context(), []byte(key), []byte(payload)))
	}
	if err := errors.Join(err, pub.Flush(t.Context()), pub.Close()); err != nil {
		t.Fatal(err)
	}
}

// startWorker runs a worker with one slot until stop is called, or the test ends. It holds on to a job with
// the key "slow", and fails any other.
func startWorker(t *testing.T, c *client.Client, group client.GroupConfig) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	wg.Go(func() {
		err := c.Work(ctx, client.WorkerConfig{GroupConfig: group}, func(_ context.Context, job *client.Job) ([]byte, error) {
			if string(job.Key) != "slow" {
				return nil, errors.New("<img src=x> is down\a")
			}
			<-ctx.Done()
			return nil, nil
		})
		if err != nil {
			t.Errorf("work: %v", err)
		}
	})
	return stop
}
