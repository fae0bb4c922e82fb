package fence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/dlock/dlock/fence"
)

func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	if err := fence.Setup(ctx, db, fence.SQLite); err != nil {
		log.Fatal(err)
	}

	// Under a lock, the token is dlock.FromContext(ctx, "stock/42").Token().
	sell := func(token int64) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := fence.Check(ctx, tx, fence.SQLite, "stock/42", token); err != nil {
			return err
		}
		// Read and write through tx here.
		return tx.Commit()
	}

	fmt.Println(sell(34))
	err = sell(33)
	fmt.Println(errors.Is(err, fence.ErrStale), err)
	// Output:
	// <nil>
	// true fence: the token is stale: "stock/42" has passed from token 33 to token 34
}
