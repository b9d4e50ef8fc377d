"""Operations that change collections and documents."""
