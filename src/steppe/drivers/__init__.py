"""The task drivers, which all implement `driver.Driver`. `driverspec` declares and lists them."""
