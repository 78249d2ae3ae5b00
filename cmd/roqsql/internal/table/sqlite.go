package table

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"
)

type sqlite struct {
	path string
	file os.FileInfo
	// lock is an empty database beside the real one. The system releases its lock when the process ends.
	lock *sql.DB
}

func (t *Table) openSQLite(ctx context.Context, path string) error {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path) // Every name of the file must lead to one lock.
	}
	var file os.FileInfo
	if err == nil {
		file, err = os.Stat(path)
	}
	if err == nil {
		t.db, err = openFile(path, "mode=rw&_txlock=immediate&_pragma=busy_timeout(1000)&_pragma=synchronous(FULL)")
	}
	if err != nil {
		return setupError("%w", err)
	}
	t.dialect = &sqlite{path: path, file: file}
	t.conn, err = t.db.Conn(ctx)
	if hasCode(err, codes.SQLITE_CANTOPEN, codes.SQLITE_NOTADB) {
		return setupError("%s: %w", path, err)
	}
	return err
}

func openFile(path, parameters string) (*sql.DB, error) {
	return sql.Open("sqlite", "file:"+(&url.URL{Path: filepath.ToSlash(path)}).EscapedPath()+"?"+parameters)
}

func hasCode(err error, primary ...int) bool {
	failure, ok := errors.AsType[*driver.Error](err)
	return ok && slices.Contains(primary, failure.Code()&0xff)
}

func (*sqlite) isBusy(err error) bool { return hasCode(err, codes.SQLITE_BUSY) }

func (*sqlite) isRefusal(err error) bool {
	return hasCode(err, codes.SQLITE_CONSTRAINT, codes.SQLITE_TOOBIG, codes.SQLITE_MISMATCH)
}

// types gives the copy of an ID the type blob, which converts no value.
func (*sqlite) types() (serial, run, id string) { return "integer PRIMARY KEY", "text", "blob" }

func (s *sqlite) close() error {
	if s.lock == nil {
		return nil
	}
	return s.lock.Close()
}

func (*sqlite) describe(ctx context.Context, conn *sql.Conn, name string) (relation, error) {
	r := relation{name: name}
	rows, err := conn.QueryContext(ctx, `
		SELECT m.name, c.name, lower(c.type), c."notnull", (c.pk = 1 AND (SELECT max(pk) FROM pragma_table_xinfo(m.name)) = 1) OR EXISTS (
			SELECT 1 FROM pragma_index_list(m.name) i
			WHERE i."unique" AND NOT i.partial AND (SELECT count(*) = 1 AND min(cid) = c.cid FROM pragma_index_info(i.name))),
			m.type = 'view', c.type, CASE WHEN upper(c.dflt_value) <> 'NULL' THEN c.dflt_value ELSE '' END
		FROM sqlite_schema m, pragma_table_xinfo(m.name) c
		WHERE m.type IN ('table', 'view') AND m.name = $1 COLLATE NOCASE AND c.hidden <> 1 ORDER BY c.cid`, name)
	if err != nil {
		return r, err
	}
	defer rows.Close()
	for rows.Next() {
		var c column
		if err := rows.Scan(&r.name, &c.name, &c.kind, &c.notNull, &c.unique, &r.isView, &c.declared, &c.preset); err != nil {
			return r, err
		}
		r.columns = append(r.columns, c)
	}
	return r, rows.Err()
}

// statusFix looks only at a strict table, since any other column holds any text.
func (*sqlite) statusFix(ctx context.Context, t *Table, status column) (string, error) {
	var strict bool
	err := t.conn.QueryRowContext(ctx, "SELECT strict FROM pragma_table_list($1)", t.rows.name).Scan(&strict)
	if err != nil || !strict || status.kind == "text" || status.kind == "any" {
		return "", err
	}
	return t.expand(`ALTER TABLE {rows} RENAME COLUMN {status} TO {old};
  ALTER TABLE {rows} ADD COLUMN {status} text;
  UPDATE {rows} SET {status} = CAST({old} AS text);`, "{old}", quote(status.name+"_old")), nil
}

// checkFile notices that the connection is to a file that no other program can see any more. Opening the new
// one unasked could apply the old one's write-ahead log to it.
func (s *sqlite) checkFile() error {
	file, err := os.Stat(s.path)
	if errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(file, s.file) {
		return fmt.Errorf("%w: %s: start roqsql again once the right file is in place", ErrReplaced, s.path)
	}
	return err
}

func (s *sqlite) tryLock(ctx context.Context, t *Table) (bool, error) {
	lock, err := openFile(s.path+"-roqsql-"+t.source, "_pragma=journal_mode(OFF)")
	if err != nil {
		return false, err
	}
	// The pool keeps the connection, and with it the open transaction.
	if _, err := lock.ExecContext(ctx, "BEGIN EXCLUSIVE"); err != nil {
		if s.isBusy(err) {
			return false, lock.Close()
		}
		return false, errors.Join(err, lock.Close())
	}
	s.lock = lock
	return true, nil
}

func (*sqlite) listen(context.Context, *Table, func()) error { return nil }

// idValue has no declared type, for which the driver would turn text into a time.
func (*sqlite) idValue() string { return "+t.{id}" }

func (*sqlite) claim(ctx context.Context, t *Table, tx *sql.Tx, c claim, ids []any) (int64, error) {
	result, err := tx.ExecContext(ctx, t.expand(`
		INSERT OR REPLACE INTO {runs} (run, source, row_id)
		SELECT printf('%s.%04d', $1, $4 + row_number() OVER (ORDER BY id)), $2, id
		FROM (SELECT t.{id} AS id FROM {rows} t WHERE t.{status} IS NULL AND {among} ORDER BY t.{id} LIMIT $3)`, "{among}", t.among(len(ids), "")),
		append([]any{c.Name, t.source, BatchRows, c.count}, ids...)...)
	if err != nil {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, t.expand(`UPDATE {rows} SET {status} = 'queued'{result} WHERE {id} IN (SELECT row_id FROM {runs} WHERE run > $1 AND run < $2)`,
		"{result}", t.setResult("NULL")), fmt.Sprintf("%s.%04d", c.Name, c.count), c.Name+"/")
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *sqlite) read(ctx context.Context, t *Table, page page, each func(Row) bool) error {
	// Columns may have been added since the start.
	current, err := s.describe(ctx, t.conn, t.config.Name)
	if err != nil {
		return err
	}
	var (
		row         Row
		queued      bool
		size        int
		sizes, list []string
		values      = make([]any, len(current.columns))
		targets     = []any{&row.Run, &row.ID, &queued, &row.Key, &size}
	)
	for i, c := range current.columns {
		name := "t." + quote(c.name)
		sizes = append(sizes, "coalesce(octet_length("+name+"), 0)")
		// An expression also has no declared type, for which the driver would turn text into a time.
		list = append(list, "CASE WHEN octet_length("+name+") <= $4 THEN "+name+" END")
		targets = append(targets, &values[i])
	}
	rows, err := t.conn.QueryContext(ctx, t.expand(`
		SELECT r.run, r.row_id, t.{status} IS 'queued', CAST(coalesce(nullif(t.{key}, ''), r.row_id) AS text), {size}, {values}
		FROM {runs} r LEFT JOIN {rows} t ON t.{id} = r.row_id WHERE r.run > $1 AND r.run < $2 ORDER BY r.run LIMIT $3`,
		"{size}", strings.Join(sizes, " + "), "{values}", strings.Join(list, ", ")), page.after, page.before, page.limit, page.maxPayload)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		row = Row{}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		switch {
		case !queued:
			row.Err = ErrStale
		case size > page.maxPayload:
			row.Err = tooLarge(page.maxPayload)
		default:
			row.Payload, row.Err = encodeRow(current.columns, values)
		}
		if !each(row) {
			break
		}
	}
	return rows.Err()
}

func (*sqlite) finish(ctx context.Context, t *Table, tx *sql.Tx, outcomes []Outcome) error {
	update, err := tx.PrepareContext(ctx, t.expand(`UPDATE {rows} SET {status} = $3{result}
		WHERE {id} = (SELECT row_id FROM {runs} WHERE run = $1 AND +source = $2) AND +{status} = 'queued'`, "{result}", t.setResult("$4")))
	if err != nil {
		return err
	}
	defer update.Close()
	remove, err := tx.PrepareContext(ctx, t.expand("DELETE FROM {runs} WHERE run = $1 AND +source = $2"))
	if err != nil {
		return err
	}
	defer remove.Close()
	result, hasResult := t.rows.column(t.config.Result)
	for _, o := range outcomes {
		args := []any{o.Run, t.source, o.Status}
		switch {
		case !hasResult:
		case o.Result == nil:
			args = append(args, nil)
		case result.kind == "blob" || !utf8.Valid(o.Result):
			args = append(args, o.Result)
		default:
			args = append(args, string(o.Result))
		}
		if _, err := update.ExecContext(ctx, args...); err != nil {
			return err
		}
		if _, err := remove.ExecContext(ctx, o.Run, t.source); err != nil {
			return err
		}
	}
	return nil
}
