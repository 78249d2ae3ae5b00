// Package table is roqsql's side of a database: it claims rows, reads them as JSON, and records their outcomes.
//
// Each claim of a row is a run, whose random name is stored in roqsql_runs together with the status "queued".
// An outcome counts only while its run is the row's latest. The runs of one claim are a batch, and
// roqsql_sources has the one batch of each table that is not yet known to be published.
package table

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

// The statuses in which a run ends.
const (
	Done   = "done"
	Failed = "failed"
	Sent   = "sent"
)

const (
	// BatchRows is the most rows that one claim takes.
	BatchRows = 1000
	// pageBytes ends a page of rows early.
	pageBytes = 16 << 20
	// callTimeout bounds a call, with all its waits for other programs' locks.
	callTimeout = 5 * time.Minute
	// maxWarned is how many warnings are remembered, so as not to repeat them.
	maxWarned = 100_000
	busyPause = 100 * time.Millisecond
)

// ErrStale is the [Row.Err] of a row that was deleted, or given another status, since it was claimed.
var ErrStale = errors.New("the row is no longer queued")

// ErrReplaced means that the open SQLite file no longer has its path.
var ErrReplaced = errors.New("the database's file was replaced, moved or removed")

// ErrStranded is the refusal of [Table.SetTarget].
var ErrStranded = errors.New("rows are still queued")

// Row is a claimed row. It cannot be published if it has an Err.
type Row struct {
	Run, ID      string
	Key, Payload []byte
	Err          error
}

// Outcome is the end of a run. A nil Result is NULL.
type Outcome struct {
	Run, Status string
	Result      []byte
}

// Batch names the runs of one claim, and a position in the queue that lies before all their messages.
type Batch struct{ Name, Position string }

// Has reports whether a run belongs to the batch.
func (b Batch) Has(run string) bool { return strings.HasPrefix(run, b.Name+".") }

// page selects up to limit runs whose names lie strictly between two others.
type page struct {
	after, before     string
	limit, maxPayload int
}

// dialect is what differs between databases.
type dialect interface {
	describe(ctx context.Context, conn *sql.Conn, name string) (relation, error)
	// types returns the SQL types of a generated ID, of a run's name, and of a copy of any ID.
	types() (serial, run, id string)
	// statusFix returns the SQL that lets a column hold the statuses, or nothing if it can.
	statusFix(ctx context.Context, t *Table, status column) (string, error)
	checkFile() error
	tryLock(ctx context.Context, t *Table) (bool, error)
	listen(ctx context.Context, t *Table, wake func()) error
	// idValue returns the expression for an ID that claim takes.
	idValue() string
	claim(ctx context.Context, t *Table, tx *sql.Tx, c claim, ids []any) (int64, error)
	// read calls each with the rows of a page, until that returns false.
	read(ctx context.Context, t *Table, p page, each func(Row) bool) error
	finish(ctx context.Context, t *Table, tx *sql.Tx, outcomes []Outcome) error
	// isBusy reports whether another program's lock was in the way, and isRefusal whether a value was.
	isBusy(err error) bool
	isRefusal(err error) bool
	close() error
}

// Table is one connection to a table. It is safe for concurrent use. After an error, open another.
type Table struct {
	config  Config
	dialect dialect
	db      *sql.DB

	// These do not change once Open has returned.
	rows, templates relation
	runs, sources   string
	source          string

	// mu keeps claims and outcomes apart. They share one connection, so neither outlives its lock.
	mu       sync.Mutex
	conn     *sql.Conn
	pageRows int
	warned   map[string]bool

	// holds belongs to the goroutine that claims.
	holds map[string]hold
}

// Open connects, checks the tables, and creates roqsql's own if they are missing.
func Open(ctx context.Context, config Config) (*Table, error) {
	t := &Table{config: config, pageRows: BatchRows, warned: map[string]bool{}, holds: map[string]hold{}}
	var err error
	switch scheme, rest, _ := strings.Cut(config.URL, ":"); scheme {
	case "postgres", "postgresql":
		err = t.openPostgres(ctx)
	case "sqlite":
		err = t.openSQLite(ctx, rest)
	default:
		err = setupError("--db must be postgres://USER@HOST/DATABASE or sqlite:PATH")
	}
	if err == nil {
		err = t.call(ctx, t.prepare)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close ends the connection, and so releases the lock. All is committed by then, so its errors do not matter.
func (t *Table) Close() {
	if t.conn != nil {
		_ = t.conn.Close()
	}
	if t.db != nil {
		_ = t.db.Close()
		_ = t.dialect.close()
	}
}

func (t *Table) prepare(ctx context.Context) (err error) {
	t.rows, err = t.dialect.describe(ctx, t.conn, t.config.Name)
	if err != nil {
		return err
	}
	serial, run, id := t.dialect.types()
	if err := t.config.checkRows(t.rows, serial); err != nil {
		return err
	}
	if err := t.checkStatus(ctx); err != nil {
		return err
	}
	if t.config.Templates != "" {
		templates, err := t.dialect.describe(ctx, t.conn, t.config.Templates)
		if err != nil {
			return err
		}
		if err := checkTemplates(templates); err != nil {
			return err
		}
		t.templates = templates
	}

	t.sources = relation{schema: t.rows.schema, name: "roqsql_sources"}.path()
	t.runs = relation{schema: t.rows.schema, name: "roqsql_runs"}.path()
	create := fmt.Sprintf(`
  CREATE TABLE IF NOT EXISTS %s (name text PRIMARY KEY, id text NOT NULL, batch text NOT NULL, queue_position text NOT NULL, target text NOT NULL);
  CREATE TABLE IF NOT EXISTS %s (run %s PRIMARY KEY, source %[3]s NOT NULL, row_id %s NOT NULL, UNIQUE (source, row_id));`,
		t.sources, t.runs, run, id)
	exist := func() bool {
		_, err := t.conn.ExecContext(ctx, "SELECT 1 FROM "+t.sources+", "+t.runs+" LIMIT 0")
		return err == nil
	}
	// Even with IF NOT EXISTS, creating needs a right that the user may lack, and fails if another roqsql is quicker.
	if !exist() {
		if _, err := t.conn.ExecContext(ctx, create); err != nil && !exist() {
			return fmt.Errorf("%w\nroqsql needs two tables of its own, and the right to read and change them:%s", err, create)
		}
	}
	name := quote(t.rows.name) + "." + quote(t.config.Status)
	return t.conn.QueryRowContext(ctx, "INSERT INTO "+t.sources+" VALUES ($1, $2, '', '', '') ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING id",
		name, strings.ToLower(rand.Text()[:12])).Scan(&t.source)
}

func (t *Table) checkStatus(ctx context.Context) error {
	status, _ := t.rows.column(t.config.Status)
	fix, err := t.dialect.statusFix(ctx, t, status)
	if err != nil {
		return err
	}
	if fix != "" {
		return setupError("column %s of table %s has the type %s, which cannot hold all of %q. Change it with:\n  %s",
			quote(status.name), t.rows.path(), status.declared, t.config.statuses(), fix)
	}
	if status.preset != "" {
		t.config.Log.Warn("the status column has a default, but only a row whose status is NULL becomes a job", "column", status.name, "default", status.preset)
	}
	return nil
}

// call runs f alone on the connection, and again for as long as another program's lock is in its way.
func (t *Table) call(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for {
		t.mu.Lock()
		err := f(ctx)
		t.mu.Unlock()
		err = cmp.Or(t.dialect.checkFile(), err)
		if !t.dialect.isBusy(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(busyPause):
		}
	}
}

func (t *Table) transact(ctx context.Context, f func(context.Context, *sql.Tx) error) error {
	return t.call(ctx, func(ctx context.Context) error {
		tx, err := t.conn.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := f(ctx, tx); err != nil {
			_ = tx.Rollback() // The first error is the cause, and a broken connection fails the next call.
			return err
		}
		return tx.Commit()
	})
}

// Source is the lasting, random name of the table and its status column.
func (t *Table) Source() string { return t.source }

// TryLock reports whether this is now the only roqsql that serves the table. That lasts as long as the connection.
func (t *Table) TryLock(ctx context.Context) (locked bool, err error) {
	err = t.call(ctx, func(ctx context.Context) error {
		locked, err = t.dialect.tryLock(ctx, t)
		return err
	})
	return locked, err
}

// SetTarget records the flags that say where the rows go. It refuses a change while rows are queued, since their
// results would never be read.
func (t *Table) SetTarget(ctx context.Context, target string) error {
	return t.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var last string
		err := tx.QueryRowContext(ctx, t.expand("SELECT target FROM {sources} WHERE id = $1"), t.source).Scan(&last)
		if err != nil || last == target {
			return err
		}
		var queued int64
		if err := tx.QueryRowContext(ctx, t.expand("SELECT count(*) FROM {rows} t WHERE t.{status} = 'queued'")).Scan(&queued); err != nil {
			return err
		}
		if last != "" && queued > 0 {
			return fmt.Errorf("%w: table %s has %d from %s, which would never finish under %s. "+
				"Use the earlier flags until no row is queued, or run those rows again with:\n  %s",
				ErrStranded, t.rows.path(), queued, last, target, t.expand("UPDATE {rows} SET {status} = NULL WHERE {status} = 'queued';"))
		}
		_, err = tx.ExecContext(ctx, t.expand("UPDATE {sources} SET target = $1 WHERE id = $2"), target, t.source)
		return err
	})
}

// Listen calls wake whenever a trigger announces rows, until ctx ends.
func (t *Table) Listen(ctx context.Context, wake func()) error { return t.dialect.listen(ctx, t, wake) }

// HasNew reports whether any row's status is NULL.
func (t *Table) HasNew(ctx context.Context) (found bool, err error) {
	err = t.call(ctx, func(ctx context.Context) error {
		return t.conn.QueryRowContext(ctx, t.expand("SELECT EXISTS (SELECT 1 FROM {rows} t WHERE t.{status} IS NULL)")).Scan(&found)
	})
	return found, err
}

// Pending returns the batch that may not be wholly published. It has no name if there is none.
func (t *Table) Pending(ctx context.Context) (batch Batch, err error) {
	err = t.call(ctx, func(ctx context.Context) error {
		return t.conn.QueryRowContext(ctx, t.expand("SELECT batch, queue_position FROM {sources} WHERE id = $1"), t.source).Scan(&batch.Name, &batch.Position)
	})
	return batch, err
}

// ClearPending records that the pending batch is published.
func (t *Table) ClearPending(ctx context.Context) error {
	return t.call(ctx, func(ctx context.Context) error {
		_, err := t.conn.ExecContext(ctx, t.expand("UPDATE {sources} SET batch = '' WHERE id = $1"), t.source)
		return err
	})
}

// Read returns the next unfinished rows of a batch, in order: those after a run, or the first if that is empty.
func (t *Table) Read(ctx context.Context, batch Batch, after string, maxPayload int) (rows []Row, err error) {
	err = t.call(ctx, func(ctx context.Context) error {
		rows = nil
		size := 0
		p := page{after: max(after, batch.Name+"."), before: batch.Name + "/", limit: t.pageRows, maxPayload: maxPayload}
		err := t.dialect.read(ctx, t, p, func(row Row) bool {
			rows = append(rows, row)
			size += len(row.Key) + len(row.Payload)
			return size < pageBytes
		})
		// The rest of a page that ends early is encoded in vain, so large rows get short pages.
		if size >= pageBytes {
			t.pageRows = len(rows)
		} else if size < pageBytes/2 && len(rows) == t.pageRows {
			t.pageRows = min(2*t.pageRows, BatchRows)
		}
		return err
	})
	return rows, err
}

func tooLarge(maxPayload int) error {
	return fmt.Errorf("the row is too large: a job may have %d bytes", maxPayload)
}

// Finish records outcomes, and ignores those whose runs have ended or were replaced. A row whose result the
// database refuses fails instead. If it refuses that too, the row stays queued, and its run is returned.
func (t *Table) Finish(ctx context.Context, outcomes []Outcome) (refused []string, err error) {
	if len(outcomes) == 0 {
		return nil, nil
	}
	err = t.finish(ctx, outcomes...)
	if !t.dialect.isRefusal(err) {
		return nil, err
	}
	half := len(outcomes) / 2
	if half == 0 {
		return t.failInstead(ctx, outcomes[0], err)
	}
	refused, err = t.Finish(ctx, outcomes[:half])
	if err != nil {
		return nil, err
	}
	more, err := t.Finish(ctx, outcomes[half:])
	return append(refused, more...), err
}

func (t *Table) failInstead(ctx context.Context, o Outcome, cause error) (refused []string, err error) {
	var id string
	err = t.call(ctx, func(ctx context.Context) error {
		return t.conn.QueryRowContext(ctx, t.expand("SELECT row_id FROM {runs} WHERE run = $1"), o.Run).Scan(&id)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	details := []any{"id", id, "status", o.Status, "error", cause}
	if o.Status == Failed {
		details = append(details, "job_error", fmt.Sprintf("%.500s", o.Result))
	}
	for _, result := range [][]byte{fmt.Appendf(nil, "the result cannot be stored: %v", cause), nil} {
		err := t.finish(ctx, Outcome{Run: o.Run, Status: Failed, Result: result})
		if err == nil {
			t.config.Log.Warn("a row's outcome cannot be stored, so it has failed", details...)
		}
		if !t.dialect.isRefusal(err) {
			return nil, err
		}
	}
	t.warnOnce(o.Run, "the database refuses a row's outcome, so it stays queued", details...)
	return []string{o.Run}, nil
}

// warnOnce logs the first warning about a subject.
func (t *Table) warnOnce(subject, message string, details ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.warned[subject] {
		return
	}
	if len(t.warned) >= maxWarned {
		clear(t.warned)
	}
	t.warned[subject] = true
	t.config.Log.Warn(message, details...)
}

func (t *Table) finish(ctx context.Context, outcomes ...Outcome) error {
	return t.transact(ctx, func(ctx context.Context, tx *sql.Tx) error { return t.dialect.finish(ctx, t, tx, outcomes) })
}

// Templates returns the first limit templates by name. A body is cut after maxLength characters.
func (t *Table) Templates(ctx context.Context, limit, maxLength int) (templates map[string][]byte, err error) {
	body := "CAST(body AS text)"
	if c, _ := t.templates.column("body"); c.kind == "bytea" || c.kind == "blob" {
		body = "body"
	}
	err = t.call(ctx, func(ctx context.Context) error {
		templates = map[string][]byte{}
		rows, err := t.conn.QueryContext(ctx, "SELECT name, substr("+body+", 1, $1) FROM "+t.templates.path()+
			" WHERE name IS NOT NULL AND body IS NOT NULL ORDER BY name LIMIT $2", maxLength, limit)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var name string
			var body []byte
			if err := rows.Scan(&name, &body); err != nil {
				return err
			}
			templates[name] = body
		}
		return rows.Err()
	})
	return templates, err
}

// expand puts quoted names in the place of the {words} of a statement. More has further pairs of word and text.
// It makes one pass, so a name that looks like such a word stays as it is.
func (t *Table) expand(statement string, more ...string) string {
	key := t.config.Key
	if key == "" {
		key = t.config.ID
	}
	return strings.NewReplacer(append(more, "{rows}", t.rows.path(), "{runs}", t.runs, "{sources}", t.sources,
		"{id}", quote(t.config.ID), "{key}", quote(key), "{status}", quote(t.config.Status))...).Replace(statement)
}

// setResult returns the part of a SET clause that gives the result column a value, if there is such a column.
func (t *Table) setResult(value string) string {
	if t.config.Result == "" {
		return ""
	}
	return ", " + quote(t.config.Result) + " = " + value
}
