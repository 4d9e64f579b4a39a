from t7.cli import main

main()
