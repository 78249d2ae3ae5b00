package dashboard_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/css"
	"github.com/chromedp/cdproto/dom"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/roq-go/roq/internal/testkit"
)

const (
	tabLifetime = 3 * time.Minute
	stepTimeout = 30 * time.Second
)

// shared is the Chromium that the tests open their tabs in. The first of them starts it.
var shared struct {
	once     sync.Once
	chromium context.Context
	stop     func()
	err      error
	// pin is the hash of the one public key whose certificate Chromium accepts without knowing its CA.
	pin string
}

func stopChromium() {
	if shared.stop != nil {
		shared.stop()
	}
	shared.once, shared.stop = sync.Once{}, nil
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // The tests mostly wait for the page's next poll. The flag exists.
	m.Run()
	stopChromium()
}

// startChromium runs a headless Chromium until stop is called.
func startChromium(program string) (chromium context.Context, stop func(), err error) {
	allocator, free := chromedp.NewExecAllocator(context.Background(), slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(program),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("ignore-certificate-errors-spki-list", shared.pin),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // As root, Chromium does not start with a sandbox.
		// The address bar's own web pages, and each further process, cost more than a test does.
		chromedp.Flag("disable-features", "Translate,InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,"+
			"WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup"),
		chromedp.Flag("enable-features", "NetworkServiceInProcess2"),
	})...)
	chromium, quit := chromedp.NewContext(allocator)
	return chromium, func() { quit(); free() }, chromedp.Do(chromium)
}

// keepsScreenshots reports whether go test was given -artifacts. Without it nobody sees the pages,
// so they are opened in hidden tabs, which Chromium lays out but does not paint.
func keepsScreenshots() bool { return flag.Lookup("test.artifacts").Value.String() == "true" }

// browser is one tab of a headless Chromium. Its methods fail the test on any error.
type browser struct {
	t   *testing.T
	tab context.Context
}

// openBrowser loads url in a tab of the shared Chromium. At its end the test fails if a script threw,
// or broke the page's security policy.
func openBrowser(t *testing.T, url string) browser {
	t.Helper()
	program := testkit.NeedProgram(t, "chromium")
	shared.once.Do(func() { shared.chromium, shared.stop, shared.err = startChromium(program) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	ctx, cancel := context.WithTimeout(shared.chromium, tabLifetime)
	t.Cleanup(cancel)
	tab, closeTab := chromedp.NewContext(ctx, chromedp.WithNewWindow(keepsScreenshots()))
	t.Cleanup(closeTab)
	if err := chromedp.Do(tab, chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url)); err != nil {
		t.Fatalf("open %s: %v", url, err)
	}

	b := browser{t, tab}
	// No test reads the reports of each request and each change of the page.
	call(b, network.Disable, cdp.Empty{})
	call(b, css.Disable, cdp.Empty{})
	call(b, dom.Disable, cdp.Empty{})
	if !keepsScreenshots() {
		call(browser{t, shared.chromium}, page.BringToFront, cdp.Empty{}) // The blank first tab hides this one.
	}
	evaluate[bool](b, `window.faults = [];
		for (const type of ["error", "unhandledrejection", "securitypolicyviolation"])
			addEventListener(type, (e) => faults.push(String(e.message ?? e.reason ?? e.violatedDirective)));
		addEventListener("click", () => (window.clicked = true), { capture: true });
		true`)
	t.Cleanup(func() {
		if faults := evaluate[[]string](b, "faults"); len(faults) > 0 {
			t.Errorf("the page's scripts failed: %q", faults)
		}
		if t.Failed() {
			t.Logf("the page says:\n%s", evaluate[string](b, "document.body.innerText"))
		}
	})
	return b
}

func run[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, stepTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

// call sends a command of the DevTools protocol.
func call[P, R any](b browser, command cdp.Command[P, R], params P) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, stepTimeout)
	defer cancel()
	if _, err := chromedp.Call(ctx, command, params); err != nil {
		b.t.Fatalf("%s: %v", command.Method, err)
	}
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](script))
}

// await waits until a condition holds. The page polls it for a second at a time, which costs far less
// than a call from here for each look.
func (b browser) await(condition string) {
	b.t.Helper()
	script := `(async () => {
		for (let looks = 0; looks < 20; looks++) {
			if (` + condition + `) return true;
			await new Promise((resolve) => setTimeout(resolve, 50));
		}
		return false;
	})()`
	testkit.Eventually(b.t, condition, func() bool { return run(b, chromedp.Evaluate[bool](script, chromedp.EvalAwaitPromise)) })
}

// see waits until an element that matches selector has the text.
func (b browser) see(selector, text string) {
	b.t.Helper()
	b.await(find(selector, text))
}

// expectTexts waits until the texts of all that selector matches, joined by "|", are as wanted.
func (b browser) expectTexts(selector, want string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.textContent).join("|") === %q`, selector, want))
}

func find(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find((e) => e.textContent.includes(%q))", selector, text)
}

// press works a button by keyboard. The page takes some buttons away while roqd is late to answer. If
// that happens between the focus and the key, press waits for the button to come back.
func (b browser) press(within, text string) {
	b.t.Helper()
	focus := "(window.clicked = false, window.aim = " + find(within+" button", text) + ", aim?.focus(), aim === document.activeElement)"
	testkit.Eventually(b.t, text+" is pressed", func() bool {
		b.await(focus)
		run(b, chromedp.KeyEvent("\r"))
		if evaluate[bool](b, "!clicked && aim.isConnected") {
			b.t.Fatalf("the Enter key did not press %s", text)
		}
		return evaluate[bool](b, "clicked")
	})
}

// confirm presses a dialog's button, and waits until the change is made. It shows the tab meanwhile,
// because Chromium tells a page that a dialog has closed only when it paints the next frame.
func (b browser) confirm(verb string) {
	b.t.Helper()
	call(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	b.press("dialog", verb)
	b.await(`!document.querySelector("dialog")`)
	call(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: false})
}

// fill replaces what a field holds, by typing.
// While a dialog is open, the field is one of that.
func (b browser) fill(name, text string) {
	b.t.Helper()
	input := fmt.Sprintf(`(document.querySelector("dialog") ?? document).querySelector("[name=%s]")`, name)
	b.await(fmt.Sprintf("(%[1]s?.focus(), %[1]s?.select(), %[1]s === document.activeElement)", input))
	run(b, chromedp.KeyEvent(text))
}

// pick chooses an option of a dialog's list.
func (b browser) pick(name, value string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`{
		const list = document.querySelector("dialog select[name=%s]");
		list.value = %q;
		list.dispatchEvent(new Event("change", {bubbles: true}));
	}`, name, value))
}

// prefer sets a media feature, as the user's system would.
func (b browser) prefer(feature, value string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: feature, Value: value}}
	call(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
}

// screenshot saves the window among the test's artifacts, which go test -artifacts keeps.
func (b browser) screenshot(name string) {
	b.t.Helper()
	if !keepsScreenshots() {
		return
	}
	if err := os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), run(b, chromedp.CaptureScreenshot()), 0o600); err != nil {
		b.t.Fatal(err)
	}
}
