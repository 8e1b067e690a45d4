from tokcheck.cli import main

raise SystemExit(main())
